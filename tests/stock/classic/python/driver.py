"""Obeys the commands of tests/stock/grpc/README.md. Every client has its default settings."""

import json
import os
import sys
import threading
from typing import Any

from rocketmq.client import Message, Producer, PushConsumer, RecvMessage

Json = dict[str, Any]

producer = Producer("senders")
consumers: list[PushConsumer] = []
output = threading.Lock()


def emit(line: Json) -> None:
    with output:
        print(json.dumps(line), flush=True)


def push(command: Json) -> None:
    def listen(message: RecvMessage) -> None:
        emit({"question": 0, "client": command["client"], "message": {"body": str(message)}})

    consumer = PushConsumer(command["group"])
    consumers.append(consumer)
    consumer.set_namesrv_addr(os.environ["NAMESRV_ADDR"])
    consumer.subscribe(command["topic"], listen)
    consumer.start()


def obey(command: Json) -> None:
    match command["op"]:
        case "producer":
            producer.set_namesrv_addr(os.environ["NAMESRV_ADDR"])
            producer.start()
        case "push":
            push(command)
        case "send":
            message = Message(command["topic"])
            message.set_body(command["body"])
            if command["order_key"]:
                producer.send_orderly(message, int(command["order_key"]))
            else:
                producer.send_sync(message)
        case op:
            assert op == "answer", "unknown op"


def reply(command: Json) -> None:
    try:
        obey(command)
        emit({"call": command["call"], "result": {}})
    except Exception as error:  # noqa: BLE001 - the caller is told of each.
        emit({"call": command["call"], "error": repr(error)})


if __name__ == "__main__":
    for line in sys.stdin:
        threading.Thread(target=reply, args=(json.loads(line),), daemon=True).start()
    os._exit(0)
