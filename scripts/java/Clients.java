import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import java.util.List;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.client.impl.factory.MQClientInstance;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.remoting.RPCHook;

/** Where a cluster is, read from JSON, and official clients set up for it. Compiles against 4.9 and 5.x alike. */
@SuppressWarnings("deprecation")
class Clients {
    static final Gson JSON = new GsonBuilder().disableHtmlEscaping().create();

    String namesrvAddr;
    String namespace;
    String instanceName;
    SessionCredentials credentials;
    /** Replaces the 3 s limit on requests, which a cold JVM on a busy machine can miss. */
    Integer timeoutMs;

    /** Writes one JSON line. */
    static void print(Object value) {
        System.out.println(JSON.toJson(value));
    }

    static MessageSelector selector(String tags, String sql) {
        return sql != null ? MessageSelector.bySql(sql) : MessageSelector.byTag(tags != null ? tags : "*");
    }

    /**
     * Makes a started consumer take its queues now. The client's first heartbeat can lose a race with its scheduled
     * one, and it then sits idle for 20 s. A topic that does not exist costs this 2 s.
     */
    static void joinNow(ClientConfig consumer, String group, String topic) throws InterruptedException {
        MQClientInstance instance = MQClientManager.getInstance().getOrCreateMQClientInstance(consumer);
        for (int attempt = 0; attempt < 40; attempt++) {
            List<String> members = instance.findConsumerIdList(consumer.withNamespace(topic), consumer.withNamespace(group));
            if (members != null && members.contains(instance.getClientId())) break;
            Thread.sleep(50);
            instance.sendHeartbeatToAllBrokerWithLock();
        }
        instance.rebalanceImmediately();
    }

    /** Lets the brokers assign queues and the mode, which is the only way to POP. The setter is in 5.x only. */
    static void followBrokers(DefaultMQPushConsumer consumer) throws ReflectiveOperationException {
        DefaultMQPushConsumer.class.getMethod("setClientRebalance", boolean.class).invoke(consumer, false);
    }

    RPCHook hook() {
        return credentials == null ? null : new AclClientRPCHook(credentials);
    }

    <T extends ClientConfig> T configure(T client) {
        if (namesrvAddr == null || namesrvAddr.isBlank()) {
            throw new IllegalArgumentException("namesrvAddr is required: without it the client asks an outside server");
        }
        client.setNamesrvAddr(namesrvAddr);
        if (namespace != null) client.setNamespace(namespace);
        if (instanceName != null) client.setInstanceName(instanceName);
        if (timeoutMs != null) client.setMqClientApiTimeout(timeoutMs);
        if (timeoutMs != null && client instanceof DefaultMQProducer producer) producer.setSendMsgTimeout(timeoutMs);
        return client;
    }

    /** The releases differ in where the codec's setter is, but both read this property in the constructor. */
    DefaultMQProducer producer(String group, String codec) {
        System.setProperty("rocketmq.message.compressType", codec);
        return configure(new DefaultMQProducer(group, hook()));
    }

    DefaultMQPushConsumer pushConsumer(String group, boolean broadcast) {
        DefaultMQPushConsumer consumer = configure(new DefaultMQPushConsumer(null, group, hook()));
        if (broadcast) consumer.setMessageModel(broadcasting(consumer.getMessageModel()));
        return consumer;
    }

    DefaultLitePullConsumer litePullConsumer(String group) {
        return configure(new DefaultLitePullConsumer(group, hook()));
    }

    /** The enum's package differs between the releases, so it cannot be imported. */
    private static <T extends Enum<T>> T broadcasting(T model) {
        return Enum.valueOf(model.getDeclaringClass(), "BROADCASTING");
    }
}
