package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

type command struct {
	Op, Client, Topic, Group, Body string
	Call                           uint64
	OrderKey                       string `json:"order_key"`
}

type object = map[string]any

// drive obeys the commands of tests/stock/grpc/README.md. Every client has its default settings.
func drive() {
	plain := must(rocketmq.NewProducer(producer.WithNameServer(nameServers), producer.WithGroupName("plain")))
	keyed := must(rocketmq.NewProducer(producer.WithNameServer(nameServers), producer.WithGroupName("keyed"),
		producer.WithQueueSelector(producer.NewHashQueueSelector())))
	obey := func(order command) (err error) {
		message := primitive.NewMessage(order.Topic, []byte(order.Body))
		switch {
		case order.Op == "producer":
			err = errors.Join(plain.Start(), keyed.Start())
		case order.Op == "push":
			err = push(order)
		case order.Op == "send" && order.OrderKey == "":
			_, err = plain.SendSync(context.Background(), message)
		case order.Op == "send":
			_, err = keyed.SendSync(context.Background(), message.WithShardingKey(order.OrderKey))
		case order.Op != "answer":
			err = errors.New("unknown op")
		}
		return err
	}
	for input := json.NewDecoder(os.Stdin); input.More(); {
		var order command
		check(input.Decode(&order))
		go func() {
			if err := obey(order); err != nil {
				emit(object{"call": order.Call, "error": err.Error()})
			} else {
				emit(object{"call": order.Call, "result": object{}})
			}
		}()
	}
}

func push(order command) error {
	pusher := must(rocketmq.NewPushConsumer(consumer.WithNameServer(nameServers), consumer.WithGroupName(order.Group)))
	listen := func(_ context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		for _, message := range messages {
			emit(object{"question": 0, "client": order.Client, "message": object{"body": string(message.Body)}})
		}
		return consumer.ConsumeSuccess, nil
	}
	check(pusher.Subscribe(order.Topic, consumer.MessageSelector{}, listen))
	return pusher.Start()
}

func emit(line object) {
	fmt.Println(string(must(json.Marshal(line))))
}
