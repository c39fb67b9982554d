// Sends a message to Holdfast and receives it.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	rmq "github.com/apache/rocketmq-clients/golang/v5"
	"github.com/apache/rocketmq-clients/golang/v5/credentials"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	ctx := context.Background()
	config := &rmq.Config{Endpoint: "127.0.0.1:9876", ConsumerGroup: "readers", Credentials: &credentials.SessionCredentials{}}

	subscriptions := map[string]*rmq.FilterExpression{"greetings": rmq.SUB_ALL}
	consumer, err := rmq.NewSimpleConsumer(config,
		rmq.WithSimpleSubscriptionExpressions(subscriptions), rmq.WithSimpleAwaitDuration(10*time.Second))
	check(err)
	check(consumer.Start())
	defer consumer.GracefulStop()

	producer, err := rmq.NewProducer(config, rmq.WithTopics("greetings"))
	check(err)
	check(producer.Start())
	defer producer.GracefulStop()

	_, err = producer.Send(ctx, &rmq.Message{Topic: "greetings", Body: []byte("hello")})
	check(err)
	messages, err := consumer.Receive(ctx, 16, 30*time.Second)
	check(err)
	for _, message := range messages {
		fmt.Println("received", string(message.GetBody()))
		check(consumer.Ack(ctx, message))
	}
}
