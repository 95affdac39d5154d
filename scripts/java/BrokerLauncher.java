import java.io.BufferedReader;
import java.io.InputStreamReader;
import org.apache.rocketmq.broker.BrokerController;
import org.apache.rocketmq.broker.BrokerStartup;
import org.apache.rocketmq.store.DefaultMessageStore;

/**
 * An unchanged broker that also registers with its name server for each line on standard input. Left alone, one that
 * misses its first attempt stays unknown for 10 s, and for up to 30 s after a name server's restart.
 * It answers the line by saying so if it has a slave.
 */
public class BrokerLauncher {
    public static void main(String[] args) throws Exception {
        BrokerController broker = BrokerStartup.start(BrokerStartup.createBrokerController(args));
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        while (input.readLine() != null) {
            broker.registerBrokerAll(true, false, true);
            DefaultMessageStore store = (DefaultMessageStore) broker.getMessageStore();
            if (store.getHaService().getConnectionCount().get() > 0) System.out.println("slave linked");
        }
    }
}
