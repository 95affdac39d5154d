import com.google.gson.Gson;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.net.URI;
import java.util.Map;
import org.springframework.amqp.rabbit.connection.CachingConnectionFactory;
import org.springframework.amqp.rabbit.listener.SimpleMessageListenerContainer;

/** Spring AMQP's side of the container cases: one round for each JSON line. The twin of bench/workers/container.ts. */
public class BenchSpring {
    record Extra(String url, int prefetch) {}

    record Job(String[] topics, int count, int concurrency, Extra extra) {}

    public static void main(String[] args) {
        Gson json = new Gson();
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        try {
            for (String line; (line = input.readLine()) != null; ) {
                System.out.println(json.toJson(run(json.fromJson(line, Job.class))));
            }
        } catch (Throwable error) {
            error.printStackTrace();
            System.exit(1);
        }
        System.exit(0);
    }

    private static Map<String, Object> run(Job job) throws Exception {
        BenchMeter meter = new BenchMeter(job.count);
        CachingConnectionFactory connections = new CachingConnectionFactory(URI.create(job.extra.url));
        SimpleMessageListenerContainer container = new SimpleMessageListenerContainer(connections);
        container.setQueueNames(job.topics);
        container.setConcurrentConsumers(job.concurrency);
        container.setPrefetchCount(job.extra.prefetch);
        container.setMessageListener(message -> meter.add(message.getBody().length));
        container.start();
        meter.done.get();
        container.stop();
        connections.destroy();
        return meter.result();
    }
}
