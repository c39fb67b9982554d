// The warehouse: ships paid orders, and cancels those that are not paid in time.
//
// It needs no client library: it leases messages over Holdfast's HTTP API.
package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strings"
	"time"
)

const paymentWindow = 2 * time.Second

type object = map[string]any

type delivery struct {
	Event   string `json:"tag"`
	Order   string `json:"order_key"`
	Item    string `json:"body"`
	Receipt string `json:"receipt"`
	Attempt int    `json:"attempt"`
}

// broker calls one node, and moves on to the next when that fails.
type broker struct {
	servers []string
	client  http.Client
}

// post repeats a request until a node answers it. Every request made here is safe to repeat.
func (b *broker) post(path string, request object) []byte {
	body, _ := json.Marshal(request)
	for {
		response, err := b.client.Post("http://"+b.servers[0]+path, "application/json", bytes.NewReader(body))
		if err == nil {
			reply, err := io.ReadAll(response.Body)
			response.Body.Close()
			if err == nil && response.StatusCode < 300 {
				return reply
			}
			if err == nil && response.StatusCode < 500 && response.StatusCode != http.StatusTooManyRequests {
				log.Fatalf("%s: %s", path, reply)
			}
		}
		b.servers = append(b.servers[1:], b.servers[0])
		time.Sleep(100 * time.Millisecond)
	}
}

// warehouse keeps its state in memory, where a real one would use a database.
type warehouse struct {
	broker broker
	stock  map[string]int
	items  map[string]string
	states map[string]string
}

func (w *warehouse) move(order, state string) {
	w.states[order] = state
	fmt.Printf("warehouse: %s is %s\n", order, state)
}

// handle may see a message twice, if its ack came too late, so each step checks the order's state.
func (w *warehouse) handle(d delivery) error {
	switch state := w.states[d.Order]; {
	case d.Event == "placed" && state == "":
		// The id makes a resend harmless. The order key queues the timeout behind a payment that came first.
		timeout := object{
			"id": "timeout-" + d.Order, "tag": "timeout", "body": d.Item,
			"order_key": d.Order, "delay_ms": paymentWindow.Milliseconds(),
		}
		w.broker.post("/v1/topics/orders/messages", object{"messages": []object{timeout}})
		w.items[d.Order] = d.Item
		w.move(d.Order, "open")
	case d.Event == "timeout" && state == "open":
		w.move(d.Order, "cancelled")
	case d.Event == "paid" && (state == "open" || state == "delayed"):
		item := w.items[d.Order]
		if w.stock[item] == 0 {
			w.states[d.Order] = "delayed"
			return fmt.Errorf("no %s in stock", item)
		}
		w.stock[item]--
		w.move(d.Order, "shipped")
	case d.Event == "restocked" && state == "":
		w.stock[d.Item] += 10
		w.move(d.Order, "shelved")
	}
	return nil
}

func main() {
	w := warehouse{
		broker: broker{strings.Split(os.Getenv("HOLDFAST_SERVERS"), ","), http.Client{Timeout: 20 * time.Second}},
		stock:  map[string]int{"coffee": 10},
		items:  map[string]string{},
		states: map[string]string{},
	}
	for {
		var reply struct{ Messages []delivery }
		leased := w.broker.post("/v1/groups/warehouse/receive", object{"topic": "orders", "lease_ms": 5000})
		if err := json.Unmarshal(leased, &reply); err != nil {
			log.Fatal(err)
		}
		for _, d := range reply.Messages {
			verdict := "ack"
			if err := w.handle(d); err != nil {
				fmt.Printf("warehouse: attempt %d at %s failed: %v\n", d.Attempt, d.Order, err)
				verdict = "nack"
			}
			w.broker.post("/v1/groups/warehouse/"+verdict, object{"receipts": []string{d.Receipt}})
		}
	}
}
