import java.io.OutputStream;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.common.message.MessageExt;

/**
 * A member of several groups in `npm run churn`, on the official client at its defaults. Arguments: name server, the
 * groups with commas between, topic, mode, the milliseconds of work per message, the lease (unused), and for POP the
 * invisible time and the threads of a slow worker. The end of the input shuts it down
 * gracefully.
 */
public class ChurnMember {
    private static long workMs;

    public static void main(String[] args) throws Exception {
        // The client's threads would keep a JVM alive whose start has failed.
        Thread.currentThread().setUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            System.exit(1);
        });
        Clients clients = new Clients();
        clients.namesrvAddr = args[0];
        workMs = Long.parseLong(args[4]);
        List<AutoCloseable> consumers = new ArrayList<>();
        for (String group : args[1].split(",")) {
            consumers.add(args[3].equals("lite-pull")
                ? poll(clients.litePullConsumer(group), args[2])
                : listen(push(clients, group, args), args[2], args[3].equals("orderly")));
        }
        System.out.println("ready");
        System.in.transferTo(OutputStream.nullOutputStream());
        for (AutoCloseable consumer : consumers) consumer.close();
        System.exit(0);
    }

    private static DefaultMQPushConsumer push(Clients clients, String group, String[] args) throws Exception {
        DefaultMQPushConsumer push = clients.pushConsumer(group, false);
        if (!args[3].startsWith("pop")) return push;
        Clients.followBrokers(push);
        DefaultMQPushConsumer.class.getMethod("setPopInvisibleTime", long.class).invoke(push, Long.parseLong(args[6]));
        if (args[3].equals("pop-slow")) {
            push.setConsumeThreadMin(Integer.parseInt(args[7]));
            push.setConsumeThreadMax(Integer.parseInt(args[7]));
        }
        return push;
    }

    private static AutoCloseable listen(DefaultMQPushConsumer push, String topic, boolean orderly) throws Exception {
        push.subscribe(topic, "*");
        if (orderly) {
            push.registerMessageListener((MessageListenerOrderly) (messages, context) -> {
                work(push.getConsumerGroup(), messages);
                return ConsumeOrderlyStatus.SUCCESS;
            });
        } else {
            push.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
                work(push.getConsumerGroup(), messages);
                return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
            });
        }
        push.start();
        return push::shutdown;
    }

    private static AutoCloseable poll(DefaultLitePullConsumer puller, String topic) throws Exception {
        puller.subscribe(topic, "*");
        puller.start();
        AtomicBoolean polling = new AtomicBoolean(true);
        Thread poller = new Thread(() -> {
            while (polling.get()) work(puller.getConsumerGroup(), puller.poll(100));
        });
        poller.start();
        return () -> {
            polling.set(false);
            poller.join();
            puller.shutdown();
        };
    }

    private static void work(String group, List<MessageExt> messages) {
        for (MessageExt message : messages) {
            long at = System.currentTimeMillis();
            try {
                Thread.sleep(workMs);
            } catch (InterruptedException interrupted) {
                throw new IllegalStateException(interrupted);
            }
            System.out.println("done " + message.getKeys() + " " + message.getBrokerName() + "/" + message.getQueueId()
                + " " + message.getQueueOffset() + " " + at + " " + group);
        }
    }
}
