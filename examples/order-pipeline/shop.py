"""The shop: publishes order events with the stock RocketMQ 5 client.

Each line of input is one event, such as `placed order-1 coffee` or `paid order-1`.
"""

import os
import sys
import time

from rocketmq import ClientConfiguration, Credentials, Message, Producer

TOPIC = "orders"
SEND_SECONDS = 60


def publish(producer: Producer, event: str, order: str, item: str = "") -> None:
    message = Message()
    message.topic = TOPIC
    message.tag = event
    message.body = item.encode() or b"-"
    # One order's events are delivered one at a time, in the order sent.
    message.message_group = order

    # The client's own retries can all fall within one election, so keep trying.
    deadline = time.monotonic() + SEND_SECONDS
    while True:
        try:
            producer.send(message)
            return
        except Exception as error:
            if time.monotonic() > deadline:
                raise
            print("shop: trying again:", error, file=sys.stderr)
            time.sleep(0.2)


def main() -> None:
    endpoints = os.environ["HOLDFAST_SERVERS"].replace(",", ";")
    producer = Producer(ClientConfiguration(endpoints, Credentials()), (TOPIC,))
    producer.startup()
    try:
        for line in sys.stdin:
            publish(producer, *line.split())
            print("shop:", line.strip(), flush=True)
    finally:
        producer.shutdown()


if __name__ == "__main__":
    main()
