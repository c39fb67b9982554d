// Sends a message to Holdfast and receives it.

import { Producer, SimpleConsumer } from 'rocketmq-client-nodejs';

async function main(): Promise<void> {
  const options = { endpoints: '127.0.0.1:9876', namespace: '' };
  const subscriptions = new Map([['greetings', '*']]);
  const consumer = new SimpleConsumer({ ...options, consumerGroup: 'readers', subscriptions });
  const producer = new Producer({ ...options, topic: 'greetings' });
  await consumer.startup();
  await producer.startup();

  await producer.send({ topic: 'greetings', body: Buffer.from('hello') });
  for (const message of await consumer.receive(16, 30_000)) {
    console.log('received', message.body.toString());
    await consumer.ack(message);
  }

  await producer.shutdown();
  await consumer.shutdown();
}

void main();
