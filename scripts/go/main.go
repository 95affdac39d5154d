// Sends messages with Apache's Go producer, in each form that it has, and prints "sent" when they are stored.
// Usage: go run . NAMESRV_ADDR TOPIC
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"
)

func main() {
	if len(os.Args) != 3 || os.Args[1] == "" {
		log.Fatal("Usage: go run . NAMESRV_ADDR TOPIC")
	}
	rlog.SetLogLevel("error")
	resolver := primitive.NewPassthroughResolver([]string{os.Args[1]})
	sender, err := rocketmq.NewProducer(producer.WithNsResolver(resolver), producer.WithGroupName("go-producer"))
	check(err)
	check(sender.Start())

	message := func(key, body string) *primitive.Message {
		return primitive.NewMessage(os.Args[2], []byte(body)).WithKeys([]string{key}).WithTag("go")
	}
	for _, messages := range [][]*primitive.Message{
		{message("single", "single")},
		{message("large", strings.Repeat("large", 2000))},
		{message("delayed", "delayed").WithDelayTimeLevel(1)},
		{message("batch-1", "same"), message("batch-2", "same")},
	} {
		_, err := sender.SendSync(context.Background(), messages...)
		check(err)
	}
	check(sender.Shutdown())
	fmt.Println("sent")
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
