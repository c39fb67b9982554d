// Drives rocketmq-client-nodejs. The commands are described in ../README.md.

import { createInterface } from 'node:readline';
import { ConsumeResult, FilterExpression, MessageView, Producer, PushConsumer, SimpleConsumer } from 'rocketmq-client-nodejs';

// The package does not export these enumerations of the protocol.
const [TAG, SQL] = [1, 2] as const;
const [COMMIT, ROLLBACK] = [1, 2] as const;

interface Command {
  op: string;
  call: number;
  client: string;
  endpoints: string;
  key: string;
  secret: string;
  topic: string;
  group: string;
  filter: string;
  sql: boolean;
  wait_ms: number;
  body: string;
  tag: string;
  keys: string[];
  properties: Record<string, string>;
  order_key: string;
  due_ms: number;
  transaction: '' | 'commit' | 'rollback' | 'open';
  recall_handle: string;
  invisible_ms: number;
  id: string;
  question: number;
  yes: boolean;
}

type Client = Producer | SimpleConsumer | PushConsumer;

const clients = new Map<string, Client>();
const received = new Map<string, MessageView>();
const answers: ((yes: boolean) => void)[] = [];

function emit(line: object): void {
  console.log(JSON.stringify(line));
}

function describe(message: MessageView): object {
  return {
    id: message.messageId,
    body: message.body.toString(),
    tag: message.tag ?? '',
    keys: message.keys,
    properties: Object.fromEntries(message.properties),
    order_key: message.messageGroup ?? '',
    attempt: message.deliveryAttempt ?? 0,
  };
}

function ask(client: string, message: MessageView): Promise<boolean> {
  return new Promise((resolve) => emit({ question: answers.push(resolve) - 1, client, message: describe(message) }));
}

function build(command: Command): Client {
  const sessionCredentials = command.key ? { accessKey: command.key, accessSecret: command.secret } : undefined;
  const options = { endpoints: command.endpoints, namespace: '', sessionCredentials };
  if (command.op === 'producer') {
    const check = async (message: MessageView) => ((await ask(command.client, message)) ? COMMIT : ROLLBACK);
    return new Producer({ ...options, topic: command.topic, checker: { check } });
  }
  const subscriptions = new Map([[command.topic, new FilterExpression(command.filter, command.sql ? SQL : TAG)]]);
  const consuming = { ...options, consumerGroup: command.group, subscriptions };
  if (command.op === 'simple') {
    return new SimpleConsumer({ ...consuming, awaitDuration: command.wait_ms });
  }
  const consume = async (message: MessageView) =>
    (await ask(command.client, message)) ? ConsumeResult.SUCCESS : ConsumeResult.FAILURE;
  return new PushConsumer({ ...consuming, messageListener: { consume } });
}

async function send(producer: Producer, command: Command): Promise<object> {
  const transaction = command.transaction ? producer.beginTransaction() : undefined;
  const message = {
    topic: command.topic,
    body: Buffer.from(command.body),
    tag: command.tag || undefined,
    keys: command.keys,
    properties: new Map(Object.entries(command.properties)),
    messageGroup: command.order_key || undefined,
    deliveryTimestamp: command.due_ms ? new Date(command.due_ms) : undefined,
  };
  const receipt = await producer.send(message, transaction);
  if (command.transaction === 'commit' || command.transaction === 'rollback') {
    await transaction?.[command.transaction]();
  }
  return { id: receipt.messageId, recall_handle: receipt.recallHandle };
}

async function run(command: Command): Promise<unknown> {
  const client = clients.get(command.client);
  const [producer, consumer] = [client as Producer, client as SimpleConsumer];
  const view = received.get(`${command.client}/${command.id}`) as MessageView;
  switch (command.op) {
    case 'producer':
    case 'simple':
    case 'push': {
      const built = build(command);
      clients.set(command.client, built);
      return built.startup();
    }
    case 'send':
      return send(producer, command);
    case 'recall':
      return producer.recallMessage(command.topic, command.recall_handle);
    case 'receive': {
      const messages = await consumer.receive(32, command.invisible_ms);
      messages.forEach((message) => received.set(`${command.client}/${message.messageId}`, message));
      return messages.map(describe);
    }
    case 'ack':
      return consumer.ack(view);
    case 'hide':
      return consumer.changeInvisibleDuration(view, command.invisible_ms);
    case 'close':
      return client?.shutdown();
    case 'answer':
      return answers[command.question](command.yes);
    default:
      throw new Error(`unknown op ${command.op}`);
  }
}

createInterface({ input: process.stdin })
  .on('line', (line: string) => {
    const command: Command = JSON.parse(line);
    run(command).then(
      (result) => emit({ call: command.call, result: result ?? null }),
      (error) => emit({ call: command.call, error: String(error) }),
    );
  })
  .on('close', () => process.exit(0));
