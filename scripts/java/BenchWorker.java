import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Semaphore;
import java.util.concurrent.locks.LockSupport;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** The official client's side of the benchmark: one round for each JSON line, whose fields bench/job.ts describes. */
public class BenchWorker extends Clients {
    /** The client refuses more consume threads than this. */
    private static final int MAX_THREADS = 1000;

    String mode, group, tags, sql, body, codec;
    List<String> topics;
    int count, batchSize, concurrency, waitMs, inFlight, idleMs, settleMs;
    boolean tuned, failTenth, pop;

    private transient BenchMeter meter;

    public static void main(String[] args) throws Exception {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        try {
            for (String line; (line = input.readLine()) != null; ) print(JSON.fromJson(line, BenchWorker.class).run());
        } catch (Throwable error) {
            error.printStackTrace();
            System.exit(1);
        }
        System.exit(0);
    }

    private Map<String, Object> run() throws Exception {
        timeoutMs = 20_000;
        meter = new BenchMeter(count);
        switch (mode) {
            case "push", "orderly", "broadcast", "simple" -> drain();
            case "poll", "iterate" -> poll();
            case "send" -> send();
            case "latency" -> { return latency(); }
            case "idle" -> { return idle(); }
            default -> throw new IllegalArgumentException("Unknown mode " + mode);
        }
        return meter.result();
    }

    private void read(MessageExt message) {
        meter.add(BenchMeter.checksum(message.getBody(), message.getTags(), message.getKeys()));
    }

    private DefaultMQPushConsumer subscribe() throws Exception {
        DefaultMQPushConsumer consumer = pushConsumer(group, mode.equals("broadcast"));
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        if (pop) followBrokers(consumer);
        if (tuned) {
            consumer.setPullBatchSize(1024);
            consumer.setPullThresholdForQueue(20_000);
            consumer.setConsumeConcurrentlyMaxSpan(65_535);
            consumer.setConsumeMessageBatchMaxSize(32);
        }
        if (batchSize > 0) consumer.setConsumeMessageBatchMaxSize(batchSize);
        int threads = concurrency > 0 ? Math.min(concurrency, MAX_THREADS) : tuned ? 2 : consumer.getConsumeThreadMin();
        consumer.setConsumeThreadMin(threads);
        consumer.setConsumeThreadMax(threads);
        for (String topic : topics) consumer.subscribe(topic, selector(tags, sql));
        return consumer;
    }

    private boolean listen(List<MessageExt> messages) {
        if (waitMs > 0) LockSupport.parkNanos(waitMs * 1_000_000L);
        if (failTenth && messages.get(0).getReconsumeTimes() == 0 && messages.get(0).getKeys().endsWith("0")) return false;
        for (MessageExt message : messages) read(message);
        return true;
    }

    private void drain() throws Exception {
        DefaultMQPushConsumer consumer = subscribe();
        if (mode.equals("orderly")) {
            consumer.registerMessageListener((MessageListenerOrderly) (messages, context) ->
                listen(messages) ? ConsumeOrderlyStatus.SUCCESS : ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT);
        } else {
            consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) ->
                listen(messages) ? ConsumeConcurrentlyStatus.CONSUME_SUCCESS : ConsumeConcurrentlyStatus.RECONSUME_LATER);
        }
        consumer.start();
        joinNow(consumer, group, topics.get(0));
        meter.done.get();
        consumer.shutdown();
    }

    private void poll() throws Exception {
        DefaultLitePullConsumer consumer = litePullConsumer(group);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        if (tuned) {
            consumer.setPullBatchSize(1024);
            consumer.setPullThresholdForAll(200_000);
            consumer.setPullThresholdForQueue(20_000);
            consumer.setConsumeMaxSpan(65_535);
        }
        for (String topic : topics) consumer.subscribe(topic, selector(tags, sql));
        consumer.start();
        joinNow(consumer, group, topics.get(0));
        while (!meter.done.isDone()) {
            for (MessageExt message : consumer.poll(1000)) read(message);
        }
        consumer.shutdown();
    }

    private void send() throws Exception {
        DefaultMQProducer producer = producer(group, codec);
        producer.start();
        byte[] body = this.body.getBytes(StandardCharsets.US_ASCII);
        Semaphore window = new Semaphore(inFlight);
        for (int next = 0; next < count && !meter.done.isDone(); ) {
            window.acquire();
            List<Message> batch = new ArrayList<>();
            do batch.add(new Message(topics.get(0), "sent", "key-" + next++, body));
            while (batch.size() < batchSize && next < count);
            SendCallback callback = new SendCallback() {
                public void onSuccess(SendResult result) {
                    for (Message message : batch) meter.add(BenchMeter.checksum(body, message.getTags(), message.getKeys()));
                    window.release();
                }

                public void onException(Throwable error) {
                    meter.done.completeExceptionally(error);
                    window.release();
                }
            };
            if (batchSize > 0) producer.send(batch, callback);
            else producer.send(batch.get(0), callback);
        }
        meter.done.get();
        producer.shutdown();
    }

    private Map<String, Object> latency() throws Exception {
        List<Double> delays = Collections.synchronizedList(new ArrayList<>());
        DefaultMQPushConsumer consumer = subscribe();
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            delays.add((System.nanoTime() - ByteBuffer.wrap(messages.get(0).getBody()).getLong(8)) / 1e6);
            read(messages.get(0));
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        joinNow(consumer, group, topics.get(0));
        print(Map.of("started", true));
        meter.done.get();
        consumer.shutdown();
        List<Double> timed = delays.stream().skip(count / 4).sorted().toList();
        Map<String, Object> result = meter.tally();
        result.put("p50Ms", timed.get((int) (timed.size() * 0.5)));
        result.put("p99Ms", timed.get((int) (timed.size() * 0.99)));
        return result;
    }

    private Map<String, Object> idle() throws Exception {
        DefaultMQPushConsumer consumer = subscribe();
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            listen(messages);
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        joinNow(consumer, group, topics.get(0));
        Thread.sleep(settleMs);
        long before = BenchMeter.cpuNanos();
        Thread.sleep(idleMs);
        Map<String, Object> result = meter.tally();
        result.put("cpuPercent", (BenchMeter.cpuNanos() - before) / 1e4 / idleMs);
        consumer.shutdown();
        return result;
    }
}
