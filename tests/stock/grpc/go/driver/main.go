// Drives rocketmq-clients/golang. The commands are described in ../../README.md.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	rmq "github.com/apache/rocketmq-clients/golang/v5"
	"github.com/apache/rocketmq-clients/golang/v5/credentials"
	v2 "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"
)

type command struct {
	Op, Client, Endpoints, Key, Secret string
	Topic, Group, Filter               string
	ID, Body, Tag, Transaction         string
	Call, Question                     int64
	SQL, Yes                           bool
	Keys                               []string
	Properties                         map[string]string
	OrderKey                           string `json:"order_key"`
	RecallHandle                       string `json:"recall_handle"`
	WaitMs                             int64  `json:"wait_ms"`
	DueMs                              int64  `json:"due_ms"`
	InvisibleMs                        int64  `json:"invisible_ms"`
}

type object = map[string]any

type client interface {
	Start() error
	GracefulStop() error
}

var (
	clients, received, answers sync.Map
	questions                  atomic.Int64
	output                     sync.Mutex
)

func emit(line object) {
	output.Lock()
	defer output.Unlock()
	if err := json.NewEncoder(os.Stdout).Encode(line); err != nil {
		panic(err)
	}
}

func orEmpty(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}

func describe(message *rmq.MessageView) object {
	properties := message.GetProperties()
	if properties == nil {
		properties = map[string]string{}
	}
	return object{
		"id":         message.GetMessageId(),
		"body":       string(message.GetBody()),
		"tag":        orEmpty(message.GetTag()),
		"keys":       append([]string{}, message.GetKeys()...),
		"properties": properties,
		"order_key":  orEmpty(message.GetMessageGroup()),
		"attempt":    message.GetDeliveryAttempt(),
	}
}

// asker returns a callback that gives one of two verdicts, as the scenario answers.
func asker[Verdict any](client string, yes, no Verdict) func(*rmq.MessageView) Verdict {
	return func(message *rmq.MessageView) Verdict {
		question, answer := questions.Add(1), make(chan bool)
		answers.Store(question, answer)
		emit(object{"question": question, "client": client, "message": describe(message)})
		if <-answer {
			return yes
		}
		return no
	}
}

func build(c command) (client, error) {
	config := &rmq.Config{
		Endpoint:      c.Endpoints,
		ConsumerGroup: c.Group,
		Credentials:   &credentials.SessionCredentials{AccessKey: c.Key, AccessSecret: c.Secret},
	}
	if c.Op == "producer" {
		checker := &rmq.TransactionChecker{Check: asker(c.Client, rmq.COMMIT, rmq.ROLLBACK)}
		return rmq.NewProducer(config, rmq.WithTopics(c.Topic), rmq.WithTransactionChecker(checker))
	}
	subscriptions := map[string]*rmq.FilterExpression{c.Topic: rmq.NewFilterExpression(c.Filter)}
	if c.SQL {
		subscriptions[c.Topic] = rmq.NewFilterExpressionWithType(c.Filter, rmq.SQL92)
	}
	if c.Op == "simple" {
		wait := rmq.WithSimpleAwaitDuration(time.Duration(c.WaitMs) * time.Millisecond)
		return rmq.NewSimpleConsumer(config, rmq.WithSimpleSubscriptionExpressions(subscriptions), wait)
	}
	listener := rmq.WithPushMessageListener(&rmq.FuncMessageListener{Consume: asker(c.Client, rmq.SUCCESS, rmq.FAILURE)})
	return rmq.NewPushConsumer(config, rmq.WithPushSubscriptionExpressions(subscriptions), listener)
}

func send(producer rmq.Producer, c command) (any, error) {
	message := &rmq.Message{Topic: c.Topic, Body: []byte(c.Body)}
	message.SetKeys(c.Keys...)
	for name, value := range c.Properties {
		message.AddProperty(name, value)
	}
	if c.Tag != "" {
		message.SetTag(c.Tag)
	}
	if c.OrderKey != "" {
		message.SetMessageGroup(c.OrderKey)
	}
	if c.DueMs != 0 {
		message.SetDelayTimestamp(time.UnixMilli(c.DueMs))
	}
	var receipts []*rmq.SendReceipt
	var err error
	transaction := producer.BeginTransaction()
	if c.Transaction == "" {
		receipts, err = producer.Send(context.Background(), message)
	} else {
		receipts, err = producer.SendWithTransaction(context.Background(), message, transaction)
	}
	if err != nil {
		return nil, err
	}
	switch c.Transaction {
	case "commit":
		err = transaction.Commit()
	case "rollback":
		err = transaction.RollBack()
	}
	return object{"id": receipts[0].MessageID, "recall_handle": receipts[0].RecallHandle}, err
}

func receive(consumer rmq.SimpleConsumer, name string, invisible time.Duration) (any, error) {
	messages, err := consumer.Receive(context.Background(), 32, invisible)
	var status *rmq.ErrRpcStatus
	if errors.As(err, &status) && status.Code == int32(v2.Code_MESSAGE_NOT_FOUND) {
		err = nil
	}
	described := []object{}
	for _, message := range messages {
		received.Store(name+"/"+message.GetMessageId(), message)
		described = append(described, describe(message))
	}
	return described, err
}

func run(c command) (any, error) {
	named, _ := clients.Load(c.Client)
	view, _ := received.Load(c.Client + "/" + c.ID)
	invisible := time.Duration(c.InvisibleMs) * time.Millisecond
	switch c.Op {
	case "producer", "simple", "push":
		built, err := build(c)
		if err != nil {
			return nil, err
		}
		clients.Store(c.Client, built)
		return nil, built.Start()
	case "send":
		return send(named.(rmq.Producer), c)
	case "recall":
		return named.(rmq.Producer).Recall(context.Background(), c.Topic, c.RecallHandle)
	case "receive":
		return receive(named.(rmq.SimpleConsumer), c.Client, invisible)
	case "ack":
		return nil, named.(rmq.SimpleConsumer).Ack(context.Background(), view.(*rmq.MessageView))
	case "hide":
		return nil, named.(rmq.SimpleConsumer).ChangeInvisibleDuration(view.(*rmq.MessageView), invisible)
	case "close":
		return nil, named.(client).GracefulStop()
	case "answer":
		answer, _ := answers.LoadAndDelete(c.Question)
		answer.(chan bool) <- c.Yes
		return nil, nil
	}
	return nil, fmt.Errorf("unknown op %q", c.Op)
}

func main() {
	for input := json.NewDecoder(os.Stdin); input.More(); {
		var c command
		if err := input.Decode(&c); err != nil {
			panic(err)
		}
		// Over TLS, this client cannot use a list of addresses.
		if strings.Contains(c.Endpoints, ";") {
			rmq.EnableSsl = false
		}
		go func() {
			if result, err := run(c); err != nil {
				emit(object{"call": c.Call, "error": err.Error()})
			} else {
				emit(object{"call": c.Call, "result": result})
			}
		}()
	}
}
