import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.locks.LockSupport;
import org.apache.rocketmq.client.impl.CommunicationMode;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.compression.CompressorFactory;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageBatch;
import org.apache.rocketmq.common.message.MessageClientIDSetter;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.common.sysflag.MessageSysFlag;
import org.apache.rocketmq.remoting.protocol.header.SendMessageRequestHeader;

/** Creates and fills the benchmark's topics on one broker: one command for each JSON line. See bench/testbed.ts. */
@SuppressWarnings("deprecation")
public class BenchFiller {
    record Command(String op, String brokerAddr, List<String> topics, int queues, int count, int bodyBytes,
        CompressionType codec, int gapMs) {}

    static class Tally {
        long count, checksum;
    }

    private static final String BROKER = "broker-a";
    private static final int TIMEOUT_MS = 60_000;
    private static final String[] WORDS = "order paid shipped refund customer basket invoice item price total".split(" ");

    private final DefaultMQProducer producer;
    private final MQClientAPIImpl api;
    private final Command command;
    private final Map<String, Tally> byTag = new HashMap<>();

    private BenchFiller(DefaultMQProducer producer, Command command) {
        this.producer = producer;
        this.command = command;
        api = producer.getDefaultMQProducerImpl().getMqClientFactory().getMQClientAPIImpl();
    }

    public static void main(String[] args) {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        try {
            DefaultMQProducer producer = Clients.JSON.fromJson(args[0], Clients.class).producer("bench-filler", "ZLIB");
            producer.start();
            for (String line; (line = input.readLine()) != null; ) {
                Clients.print(new BenchFiller(producer, Clients.JSON.fromJson(line, Command.class)).run());
            }
        } catch (Throwable error) {
            error.printStackTrace();
            System.exit(1);
        }
        System.exit(0);
    }

    private Object run() throws Exception {
        switch (command.op) {
            case "create" -> create();
            case "fill" -> fill();
            case "trickle" -> trickle();
            case "stored" -> { return Map.of("count", stored()); }
            default -> throw new IllegalArgumentException("Unknown command " + command.op);
        }
        return byTag;
    }

    private void create() throws Exception {
        for (String topic : command.topics) {
            api.createTopic(command.brokerAddr, "TBW102", new TopicConfig(topic, command.queues, command.queues, 6), TIMEOUT_MS);
        }
        for (String topic : command.topics) {
            while (!hasRoute(topic)) Thread.sleep(20);
        }
    }

    private boolean hasRoute(String topic) throws Exception {
        try {
            return api.getTopicRouteInfoFromNameServer(topic, TIMEOUT_MS) != null;
        } catch (org.apache.rocketmq.client.exception.MQClientException notYet) {
            return false;
        }
    }

    /** How many messages can be read. The broker indexes a message some time after it has stored it. */
    private long stored() throws Exception {
        long sum = 0;
        for (String topic : command.topics) {
            for (int queue = 0; queue < command.queues; queue++) {
                sum += api.getMaxOffset(command.brokerAddr, new MessageQueue(topic, BROKER, queue), TIMEOUT_MS);
            }
        }
        return sum;
    }

    /** Text like JSON records, which zlib shrinks to about a fifth. */
    private byte[] body(int seed) {
        Random random = new Random(seed);
        StringBuilder text = new StringBuilder().append((char) ('a' + seed % 26));
        while (text.length() < command.bodyBytes) {
            text.append("{\"id\":").append(random.nextInt(1_000_000)).append(",\"").append(WORDS[random.nextInt(WORDS.length)])
                .append("\":\"").append(WORDS[random.nextInt(WORDS.length)]).append("\"},");
        }
        return Arrays.copyOf(text.toString().getBytes(StandardCharsets.US_ASCII), command.bodyBytes);
    }

    /** Of each hundred messages, 1 is tagged rare, 49 low and 50 high, scattered. `bucket` says the same to SQL92. */
    private Message message(String topic, int index, byte[] body, byte[] onWire) {
        int bucket = index % 100 * 37 % 100;
        Message message = new Message(topic, bucket < 1 ? "rare" : bucket < 50 ? "low" : "high", "key-" + index, onWire);
        message.putUserProperty("bucket", Integer.toString(bucket));
        MessageClientIDSetter.setUniqID(message);
        Tally tally = byTag.computeIfAbsent(message.getTags(), tag -> new Tally());
        tally.count++;
        tally.checksum += BenchMeter.checksum(body, message.getTags(), message.getKeys());
        return message;
    }

    /** Bodies are compressed once and sent in batches, which the producer's own API does not allow. */
    private void fill() throws Exception {
        int variants = command.bodyBytes > 1 << 16 ? 7 : 61;
        byte[][] bodies = new byte[variants][], onWire = new byte[variants][];
        for (int i = 0; i < variants; i++) {
            bodies[i] = body(i);
            onWire[i] = command.codec == null ? bodies[i] : CompressorFactory.getCompressor(command.codec).compress(bodies[i], 5);
        }
        int sysFlag = command.codec == null ? 0 : MessageSysFlag.COMPRESSED_FLAG | command.codec.getCompressionFlag();
        int queues = command.topics.size() * command.queues;
        int batchSize = Math.max(1, Math.min(500, (1 << 20) / onWire[0].length));
        int index = 0;
        while (index < command.count) {
            int share = Math.min(batchSize, (command.count - index + queues - 1) / queues);
            for (int queue = 0; queue < queues && index < command.count; queue++) {
                String topic = command.topics.get(queue / command.queues);
                List<Message> batch = new ArrayList<>();
                for (; batch.size() < share && index < command.count; index++) {
                    batch.add(message(topic, index, bodies[index % variants], onWire[index % variants]));
                }
                send(batch, queue % command.queues, sysFlag);
            }
        }
    }

    /** Sends single messages that carry the monotonic clock, which every process on a machine shares. */
    private void trickle() throws Exception {
        byte[] body = body(0);
        for (int index = 0; index < command.count; index++) {
            LockSupport.parkNanos(command.gapMs * 1_000_000L);
            Message message = message(command.topics.get(0), index, body, body);
            ByteBuffer.wrap(body).putLong(8, System.nanoTime());
            send(List.of(message), index % command.queues, 0);
        }
    }

    private void send(List<Message> messages, int queueId, int sysFlag) throws Exception {
        Message message = messages.get(0);
        if (messages.size() > 1) {
            MessageBatch batch = MessageBatch.generateFromList(messages);
            batch.setBody(batch.encode());
            message = batch;
        }
        SendMessageRequestHeader header = new SendMessageRequestHeader();
        header.setProducerGroup(producer.getProducerGroup());
        header.setTopic(message.getTopic());
        header.setDefaultTopic("TBW102");
        header.setDefaultTopicQueueNums(command.queues);
        header.setQueueId(queueId);
        header.setSysFlag(sysFlag);
        header.setBornTimestamp(System.currentTimeMillis());
        header.setFlag(0);
        header.setProperties(MessageDecoder.messageProperties2String(message.getProperties()));
        header.setBatch(messages.size() > 1);
        api.sendMessage(command.brokerAddr, BROKER, message, header, TIMEOUT_MS, CommunicationMode.SYNC, null,
            producer.getDefaultMQProducerImpl());
    }
}
