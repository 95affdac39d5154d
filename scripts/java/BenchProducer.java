import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** The official client's transactions, and request and reply. The twin of bench/workers/producer.ts. */
public class BenchProducer extends Clients {
    interface Call {
        /** Gives the body that was sent, or that came back. */
        byte[] make(Message message) throws Exception;
    }

    String mode, group, body;
    List<String> topics;
    int count, inFlight;

    public static void main(String[] args) {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        try {
            for (String line; (line = input.readLine()) != null; ) {
                BenchProducer job = JSON.fromJson(line, BenchProducer.class);
                job.timeoutMs = 20_000;
                print(job.mode.equals("transaction") ? job.transact() : job.request());
            }
        } catch (Throwable error) {
            error.printStackTrace();
            System.exit(1);
        }
        System.exit(0);
    }

    /** Both calls block, so each one in flight has a thread. */
    private Map<String, Object> measure(Call call) throws Exception {
        BenchMeter meter = new BenchMeter(count);
        byte[] bytes = body.getBytes(StandardCharsets.US_ASCII);
        List<Double> times = new ArrayList<>();
        AtomicInteger next = new AtomicInteger();
        Callable<Void> caller = () -> {
            for (int index; (index = next.getAndIncrement()) < count; ) {
                long startedAt = System.nanoTime();
                String key = "key-" + index;
                meter.add(BenchMeter.checksum(call.make(new Message(topics.get(0), "sent", key, bytes)), "sent", key));
                if (inFlight == 1) times.add((System.nanoTime() - startedAt) / 1e6);
            }
            return null;
        };
        ExecutorService threads = Executors.newFixedThreadPool(inFlight);
        for (Future<Void> done : threads.invokeAll(Collections.nCopies(inFlight, caller))) done.get();
        threads.shutdown();
        if (inFlight > 1) return meter.result();
        List<Double> timed = times.stream().skip(count / 4).sorted().toList();
        Map<String, Object> result = meter.tally();
        result.put("p50Ms", timed.get((int) (timed.size() * 0.5)));
        result.put("p99Ms", timed.get((int) (timed.size() * 0.99)));
        return result;
    }

    private Map<String, Object> transact() throws Exception {
        TransactionMQProducer producer = configure(new TransactionMQProducer(group, hook()));
        producer.setTransactionListener(new TransactionListener() {
            public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
                return LocalTransactionState.COMMIT_MESSAGE;
            }

            public LocalTransactionState checkLocalTransaction(MessageExt message) {
                return LocalTransactionState.UNKNOW;
            }
        });
        producer.start();
        Map<String, Object> result = measure(message -> {
            producer.sendMessageInTransaction(message, null);
            return message.getBody();
        });
        // Its commits are one-way, and a shutdown would drop those that are not written yet.
        Thread.sleep(500);
        producer.shutdown();
        return result;
    }

    private Map<String, Object> request() throws Exception {
        DefaultMQProducer requester = producer(group, "ZLIB");
        DefaultMQProducer replier = producer(group + "-replier", "ZLIB");
        DefaultMQPushConsumer consumer = pushConsumer(group, false);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setConsumeThreadMin(64);
        consumer.setConsumeThreadMax(64);
        consumer.subscribe(topics.get(0), "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            try {
                replier.send(MessageUtil.createReplyMessage(messages.get(0), messages.get(0).getBody()));
                return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
            } catch (Exception error) {
                error.printStackTrace();
                return ConsumeConcurrentlyStatus.RECONSUME_LATER;
            }
        });
        requester.start();
        replier.start();
        consumer.start();
        joinNow(consumer, group, topics.get(0));
        // Otherwise the first replies may reach the broker before the requester's first heartbeat.
        var instance = requester.getDefaultMQProducerImpl().getMqClientFactory();
        instance.updateTopicRouteInfoFromNameServer(topics.get(0));
        while (!instance.sendHeartbeatToAllBrokerWithLock()) Thread.sleep(50);
        Map<String, Object> result = measure(message -> requester.request(message, timeoutMs).getBody());
        consumer.shutdown();
        replier.shutdown();
        requester.shutdown();
        return result;
    }
}
