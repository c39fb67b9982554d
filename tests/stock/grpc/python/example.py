"""Sends a message to Holdfast and receives it."""

from rocketmq import ClientConfiguration, Credentials, FilterExpression, Message, Producer, SimpleConsumer

config = ClientConfiguration("127.0.0.1:9876", Credentials())
consumer = SimpleConsumer(config, "readers", {"greetings": FilterExpression()}, await_duration=1)
producer = Producer(config, ("greetings",))
consumer.startup()
producer.startup()
# A new group gets what is sent after its first receive.
consumer.receive(16, 30)

greeting = Message()
greeting.topic = "greetings"
greeting.body = b"hello"
producer.send(greeting)
while not (messages := consumer.receive(16, 30)):
    pass
for message in messages:
    print("received", message.body.decode())
    consumer.ack(message)

producer.shutdown()
consumer.shutdown()
