// Runs rocketmq-client-go against the name servers in NAMESRV_ADDR, signing if ACCESS_KEY and SECRET are set.
package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"
)

const patience = 90 * time.Second

var (
	nameServers = primitive.NamesrvAddr(strings.Split(os.Getenv("NAMESRV_ADDR"), ";"))
	credentials = primitive.Credentials{AccessKey: os.Getenv("ACCESS_KEY"), SecretKey: os.Getenv("SECRET")}
	topic       = fmt.Sprint("go-", os.Getpid())
	large       = strings.Repeat("compressed", 1000)
)

func main() {
	rlog.SetLogLevel("error")
	if len(os.Args) > 1 && os.Args[1] == "Driver" {
		drive()
		return
	}
	send()
	tagged := consumer.MessageSelector{Type: consumer.TAG, Expression: "red"}
	want := map[string]bool{}
	for _, body := range []string{"sync", "async", "one-way", "batch 1", "batch 2", "delayed", "committed", "checked", "poison", large} {
		want[body+" red key 杭州 0"] = true
	}
	want["poison red key 杭州 1"] = true
	expect("tag", tagged, want)
	bySQL := consumer.MessageSelector{Type: consumer.SQL92, Expression: "TAGS = 'blue' AND city IS NOT NULL"}
	expect("sql", bySQL, map[string]bool{"other blue key 杭州 0": true})
	expect("orderly", consumer.MessageSelector{Type: consumer.TAG, Expression: "blue"},
		map[string]bool{"other blue key 杭州 0": true}, consumer.WithConsumerOrder(true))
}

func message(body string) *primitive.Message {
	message := primitive.NewMessage(topic, []byte(body)).WithTag("red").WithKeys([]string{"key"})
	message.WithProperty("city", "杭州")
	return message
}

func send() {
	ctx := context.Background()
	options := func(group string) []producer.Option {
		return []producer.Option{
			producer.WithNameServer(nameServers), producer.WithCredentials(credentials),
			producer.WithGroupName(topic + group), producer.WithInstanceName(group), producer.WithSendMsgTimeout(patience),
		}
	}
	sender := must(rocketmq.NewProducer(options("-senders")...))
	check(sender.Start())
	for _, single := range []*primitive.Message{
		message("other").WithTag("blue"), message("sync"), message("poison"), message(large), message("delayed").WithDelayTimeLevel(1),
	} {
		must(sender.SendSync(ctx, single))
	}
	must(sender.SendSync(ctx, message("batch 1"), message("batch 2")))
	check(sender.SendOneWay(ctx, message("one-way")))
	answered := make(chan error)
	check(sender.SendAsync(ctx, func(_ context.Context, _ *primitive.SendResult, err error) { answered <- err }, message("async")))
	check(<-answered)

	transactional := must(rocketmq.NewTransactionProducer(decider{}, options("-deciders")...))
	check(transactional.Start())
	for _, body := range []string{"rolled back", "committed", "checked"} {
		half := message(body)
		half.WithProperty(primitive.PropertyCheckImmunityTimeInSeconds, "1")
		must(transactional.SendMessageInTransaction(ctx, half))
	}
}

type decider struct{}

func (decider) ExecuteLocalTransaction(half *primitive.Message) primitive.LocalTransactionState {
	if string(half.Body) == "checked" {
		return primitive.UnknowState
	}
	return verdict(half)
}

func (decider) CheckLocalTransaction(half *primitive.MessageExt) primitive.LocalTransactionState {
	return verdict(&half.Message)
}

func verdict(half *primitive.Message) primitive.LocalTransactionState {
	if string(half.Body) == "rolled back" {
		return primitive.RollbackMessageState
	}
	return primitive.CommitMessageState
}

// expect consumes in a new group until it has seen all that is wanted, and fails on anything else.
func expect(name string, selector consumer.MessageSelector, want map[string]bool, options ...consumer.Option) {
	pusher := must(rocketmq.NewPushConsumer(append(options,
		consumer.WithNameServer(nameServers), consumer.WithCredentials(credentials),
		consumer.WithGroupName(topic+"-"+name), consumer.WithInstance(name))...))
	var lock sync.Mutex
	seen := map[string]bool{}
	check(pusher.Subscribe(topic, selector, func(ctx context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		lock.Lock()
		defer lock.Unlock()
		got := messages[0]
		seen[fmt.Sprintf("%s %s %s %s %d", got.Body, got.GetTags(), got.GetKeys(), got.GetProperty("city"), got.ReconsumeTimes)] = true
		if string(got.Body) == "poison" && got.ReconsumeTimes == 0 {
			concurrent, _ := primitive.GetConcurrentlyCtx(ctx)
			concurrent.DelayLevelWhenNextConsume = 1
			return consumer.ConsumeRetryLater, nil
		}
		return consumer.ConsumeSuccess, nil
	}))
	check(pusher.Start())
	for deadline := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		lock.Lock()
		got := maps.Clone(seen)
		lock.Unlock()
		if maps.Equal(got, want) {
			break
		}
		if len(got) >= len(want) || time.Now().After(deadline) {
			check(errors.New(strings.ReplaceAll(fmt.Sprintf("%s: wanted %v, got %v", name, want, got), large, "large")))
		}
	}
	check(pusher.Shutdown())
	fmt.Println("ok", name)
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
