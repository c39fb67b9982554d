"""Drives rocketmq-python-client. The commands are described in ../README.md."""

import itertools
import json
import os
import queue
import sys
import threading
from typing import Any

import rocketmq
from rocketmq.grpc_protocol import FilterType

Json = dict[str, Any]

clients: dict[str, Any] = {}
received: dict[tuple[str, str], rocketmq.Message] = {}
answers: dict[int, queue.Queue[bool]] = {}
questions = itertools.count()
output = threading.Lock()


def emit(line: Json) -> None:
    with output:
        print(json.dumps(line), flush=True)


def describe(message: rocketmq.Message) -> Json:
    return {
        "id": message.message_id,
        "body": message.body.decode(),
        "tag": message.tag or "",
        "keys": list(message.keys),
        "properties": dict(message.properties),
        "order_key": message.message_group or "",
        "attempt": message.delivery_attempt or 0,
    }


class Asker(rocketmq.MessageListener, rocketmq.TransactionChecker):
    def __init__(self, client: str) -> None:
        self.client = client

    def ask(self, message: rocketmq.Message) -> bool:
        question = next(questions)
        answer = answers[question] = queue.Queue()
        emit({"question": question, "client": self.client, "message": describe(message)})
        return answer.get()

    def consume(self, message: rocketmq.Message) -> Any:
        return rocketmq.ConsumeResult.SUCCESS if self.ask(message) else rocketmq.ConsumeResult.FAILURE

    def check(self, message: rocketmq.Message) -> Any:
        return rocketmq.TransactionResolution.COMMIT if self.ask(message) else rocketmq.TransactionResolution.ROLLBACK


def build(command: Json) -> Any:
    config = rocketmq.ClientConfiguration(command["endpoints"], rocketmq.Credentials(command["key"], command["secret"]))
    asker = Asker(command["client"])
    if command["op"] == "producer":
        return rocketmq.Producer(config, (command["topic"],), checker=asker)
    kind = FilterType.SQL if command["sql"] else FilterType.TAG
    subscription = {command["topic"]: rocketmq.FilterExpression(command["filter"], kind)}
    if command["op"] == "push":
        return rocketmq.PushConsumer(config, command["group"], asker, subscription)
    return rocketmq.SimpleConsumer(config, command["group"], subscription, command["wait_ms"] // 1000)


def send(producer: rocketmq.Producer, command: Json) -> Json:
    message = rocketmq.Message()
    message.topic = command["topic"]
    message.body = command["body"].encode()
    for key in command["keys"]:
        message.keys = key
    for name, value in command["properties"].items():
        message.add_property(name, value)
    if command["tag"]:
        message.tag = command["tag"]
    if command["order_key"]:
        message.message_group = command["order_key"]
    if command["due_ms"]:
        message.delivery_timestamp = command["due_ms"] // 1000
    transaction = producer.begin_transaction() if command["transaction"] else None
    receipt = producer.send(message, transaction)
    if transaction and command["transaction"] != "open":
        getattr(transaction, command["transaction"])()
    return {"id": receipt.message_id, "recall_handle": receipt.recall_handle or ""}


def run(command: Json) -> Any:
    name = command["client"]
    match command["op"]:
        case "producer" | "simple" | "push":
            clients[name] = build(command)
            clients[name].startup()
        case "send":
            return send(clients[name], command)
        case "recall":
            clients[name].recall_message(command["topic"], command["recall_handle"])
        case "receive":
            messages = clients[name].receive(32, command["invisible_ms"] // 1000) or []
            received.update({(name, message.message_id): message for message in messages})
            return [describe(message) for message in messages]
        case "ack":
            clients[name].ack(received[name, command["id"]])
        case "hide":
            clients[name].change_invisible_duration(received[name, command["id"]], command["invisible_ms"] // 1000)
        case "close":
            clients.pop(name).shutdown()
        case "answer":
            answers.pop(command["question"]).put(command["yes"])
        case unknown:
            raise ValueError(f"unknown op {unknown}")
    return None


def reply(command: Json) -> None:
    try:
        emit({"call": command["call"], "result": run(command)})
    except Exception as error:  # noqa: BLE001 - the scenario judges every failure
        emit({"call": command["call"], "error": f"{type(error).__name__}: {error}"})


for text in sys.stdin:
    threading.Thread(target=reply, args=(json.loads(text),)).start()
os._exit(0)
