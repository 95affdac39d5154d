import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.reflect.Field;
import java.net.InetSocketAddress;
import java.net.SocketAddress;
import java.util.ArrayList;
import java.util.Base64;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.impl.consumer.RebalanceImpl;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageExt;

/**
 * The official client, driven by JSON lines. Each command gets one `result` or `error` line, in order; each consumed
 * message gets a `message` line. The end of the input shuts it down gracefully. peer.ts describes the fields.
 */
@SuppressWarnings("deprecation")
public class Peer {
    record Outgoing(String topic, String tags, List<String> keys, Map<String, String> properties, int flag, String body,
        String shardingKey, int delayLevel) {}

    record Command(String op, List<Outgoing> messages, boolean batch, String codec, String mode, String group,
        String topic, String tags, String sql, ConsumeFromWhere from) {}

    /**
     * A rebalance raises the subscription's version and sends a heartbeat, which is skipped if another is under way.
     * Brokers then refuse every pull until the next one, by default 30 s later.
     */
    private static final int HEARTBEAT_MS = 1000;

    private final Clients clients;
    private final Map<String, DefaultMQProducer> producers = new HashMap<>();
    private RebalanceImpl rebalance;
    private AutoCloseable consumer;
    private volatile boolean polling = true;

    private Peer(Clients clients) {
        this.clients = clients;
        clients.timeoutMs = 20_000;
    }

    public static void main(String[] args) throws Exception {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        Peer peer = new Peer(Clients.JSON.fromJson(input.readLine(), Clients.class));
        for (String line; (line = input.readLine()) != null; ) {
            try {
                Clients.print(Map.of("result", peer.run(Clients.JSON.fromJson(line, Command.class))));
            } catch (Exception error) {
                Clients.print(Map.of("error", error + (error.getCause() == null ? "" : ": " + error.getCause())));
            }
        }
        if (peer.consumer != null) peer.consumer.close();
        System.exit(0);
    }

    private Object run(Command command) throws Exception {
        return switch (command.op) {
            case "send" -> send(command);
            case "consume" -> consume(command);
            case "assigned" -> rebalance == null ? List.of() : List.copyOf(rebalance.getProcessQueueTable().keySet());
            default -> throw new IllegalArgumentException("Unknown command " + command.op);
        };
    }

    private List<SendResult> send(Command command) throws Exception {
        DefaultMQProducer producer = producers.get(command.codec);
        if (producer == null) {
            producer = clients.producer("java-peer-" + command.codec, command.codec);
            producer.start();
            producers.put(command.codec, producer);
        }
        if (command.batch) return List.of(producer.send(command.messages.stream().map(Peer::toMessage).toList()));
        List<SendResult> results = new ArrayList<>();
        for (Outgoing outgoing : command.messages) {
            results.add(outgoing.shardingKey == null
                ? producer.send(toMessage(outgoing))
                : producer.send(toMessage(outgoing), new SelectMessageQueueByHash(), outgoing.shardingKey));
        }
        return results;
    }

    private static Message toMessage(Outgoing outgoing) {
        Message message = new Message(outgoing.topic, outgoing.tags, Base64.getDecoder().decode(outgoing.body));
        message.setFlag(outgoing.flag);
        if (outgoing.keys != null) message.setKeys(outgoing.keys);
        if (outgoing.properties != null) outgoing.properties.forEach(message::putUserProperty);
        if (outgoing.delayLevel > 0) message.setDelayTimeLevel(outgoing.delayLevel);
        return message;
    }

    private boolean consume(Command command) throws Exception {
        if (consumer != null) throw new IllegalStateException("This peer already consumes. Start another.");
        if (command.mode.equals("lite-pull")) startLitePull(command);
        else startPush(command);
        return true;
    }

    private void startPush(Command command) throws Exception {
        DefaultMQPushConsumer push = clients.pushConsumer(command.group, command.mode.equals("broadcast"));
        push.setHeartbeatBrokerInterval(HEARTBEAT_MS);
        push.setConsumeFromWhere(command.from);
        push.setAwaitTerminationMillisWhenShutdown(5000);
        push.subscribe(command.topic, Clients.selector(command.tags, command.sql));
        if (command.mode.equals("orderly")) {
            push.registerMessageListener((MessageListenerOrderly) (messages, context) -> {
                messages.forEach(Peer::report);
                return ConsumeOrderlyStatus.SUCCESS;
            });
        } else {
            push.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
                messages.forEach(Peer::report);
                return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
            });
        }
        push.start();
        Clients.joinNow(push, command.group, command.topic);
        rebalance = push.getDefaultMQPushConsumerImpl().getRebalanceImpl();
        consumer = push::shutdown;
    }

    private void startLitePull(Command command) throws Exception {
        DefaultLitePullConsumer puller = clients.litePullConsumer(command.group);
        puller.setHeartbeatBrokerInterval(HEARTBEAT_MS);
        puller.setConsumeFromWhere(command.from);
        puller.subscribe(command.topic, Clients.selector(command.tags, command.sql));
        puller.start();
        Clients.joinNow(puller, command.group, command.topic);
        // 4.9 has no public way to ask a lite pull consumer for its queues.
        rebalance = (RebalanceImpl) field(field(puller, "defaultLitePullConsumerImpl"), "rebalanceImpl");
        Thread poller = new Thread(() -> {
            while (polling) puller.poll(100).forEach(Peer::report);
        });
        poller.start();
        consumer = () -> {
            polling = false;
            poller.join();
            puller.commitSync();
            puller.shutdown();
        };
    }

    private static Object field(Object owner, String name) throws ReflectiveOperationException {
        Field field = owner.getClass().getDeclaredField(name);
        field.setAccessible(true);
        return field.get(owner);
    }

    private static void report(MessageExt message) {
        Map<String, Object> fields = new HashMap<>();
        fields.put("topic", message.getTopic());
        fields.put("body", Base64.getEncoder().encodeToString(message.getBody()));
        fields.put("tags", message.getTags());
        fields.put("keys", message.getKeys() == null ? List.of() : List.of(message.getKeys().split(" ")));
        fields.put("properties", message.getProperties());
        fields.put("flag", message.getFlag());
        fields.put("sysFlag", message.getSysFlag());
        fields.put("msgId", message.getMsgId());
        fields.put("offsetMsgId", message instanceof MessageClientExt ext ? ext.getOffsetMsgId() : message.getMsgId());
        fields.put("brokerName", message.getBrokerName());
        fields.put("queueId", message.getQueueId());
        fields.put("queueOffset", message.getQueueOffset());
        fields.put("commitLogOffset", Long.toString(message.getCommitLogOffset()));
        fields.put("reconsumeTimes", message.getReconsumeTimes());
        fields.put("storeSize", message.getStoreSize());
        fields.put("bodyCRC", message.getBodyCRC());
        fields.put("bornTimestamp", message.getBornTimestamp());
        fields.put("bornHost", address(message.getBornHost()));
        fields.put("storeTimestamp", message.getStoreTimestamp());
        fields.put("storeHost", address(message.getStoreHost()));
        Clients.print(Map.of("message", fields));
    }

    private static String address(SocketAddress address) {
        InetSocketAddress socket = (InetSocketAddress) address;
        return socket.getAddress().getHostAddress() + ":" + socket.getPort();
    }
}
