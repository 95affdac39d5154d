import com.google.gson.Gson;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.Map;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.annotation.RocketMQTransactionListener;
import org.apache.rocketmq.spring.autoconfigure.RocketMQAutoConfiguration;
import org.apache.rocketmq.spring.core.RocketMQListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionState;
import org.apache.rocketmq.spring.core.RocketMQPushConsumerLifecycleListener;
import org.apache.rocketmq.spring.core.RocketMQReplyListener;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.ImportAutoConfiguration;
import org.springframework.context.annotation.Configuration;
import org.springframework.messaging.Message;
import org.springframework.messaging.support.MessageBuilder;

/**
 * A service written with rocketmq-spring. It answers requests, prints the events that it consumes, and runs one command
 * for each JSON line. Its arguments are Spring properties, among them rocketmq.name-server.
 */
@Configuration(proxyBeanMethods = false)
@ImportAutoConfiguration(RocketMQAutoConfiguration.class)
public class SpringService {
    static final Gson JSON = new Gson();
    static final long TIMEOUT_MS = 30_000;

    public static class Order {
        public long id;
        public String note;
    }

    static class Command {
        String op, topic;
        Order order;
    }

    static class FromTheStart implements RocketMQPushConsumerLifecycleListener {
        public void prepareStart(DefaultMQPushConsumer consumer) {
            consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
            // A first heartbeat that loses a race with the scheduled one would leave the consumer idle for 20 s.
            consumer.setHeartbeatBrokerInterval(500);
            consumer.setMqClientApiTimeout((int) TIMEOUT_MS);
        }
    }

    @RocketMQMessageListener(topic = "${questions}", consumerGroup = "${questions}", replyTimeout = 30_000)
    public static class Replier extends FromTheStart implements RocketMQReplyListener<Order, Order> {
        public Order onMessage(Order order) {
            order.note = "Spring saw " + order.note;
            return order;
        }
    }

    @RocketMQMessageListener(topic = "${events}", consumerGroup = "${events}")
    public static class Reader extends FromTheStart implements RocketMQListener<Order> {
        public void onMessage(Order order) {
            System.out.println(JSON.toJson(Map.of("event", order)));
        }
    }

    /** Leaves its own transactions open, and commits each that it is asked about unless its note says "no". */
    @RocketMQTransactionListener
    public static class Checker implements RocketMQLocalTransactionListener {
        public RocketMQLocalTransactionState executeLocalTransaction(Message message, Object argument) {
            return RocketMQLocalTransactionState.UNKNOWN;
        }

        public RocketMQLocalTransactionState checkLocalTransaction(Message message) {
            Order order = JSON.fromJson(new String((byte[]) message.getPayload()), Order.class);
            if (order.note.equals("from Spring")) return RocketMQLocalTransactionState.UNKNOWN;
            return order.note.equals("no") ? RocketMQLocalTransactionState.ROLLBACK : RocketMQLocalTransactionState.COMMIT;
        }
    }

    public static void main(String[] args) throws Exception {
        Class<?>[] beans = {SpringService.class, Replier.class, Reader.class, Checker.class};
        RocketMQTemplate template = SpringApplication.run(beans, args).getBean(RocketMQTemplate.class);
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            Command command = JSON.fromJson(line, Command.class);
            try {
                Object result = command.op.equals("request")
                    ? template.sendAndReceive(command.topic, command.order, Order.class, TIMEOUT_MS)
                    : template.sendMessageInTransaction(command.topic, MessageBuilder.withPayload(command.order).build(), null).getMsgId();
                System.out.println(JSON.toJson(Map.of("result", result)));
            } catch (RuntimeException error) {
                System.out.println(JSON.toJson(Map.of("result", error.toString())));
            }
        }
        System.exit(0);
    }
}
