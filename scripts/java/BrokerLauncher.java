import io.openmessaging.storage.dledger.DLedgerServer;
import io.openmessaging.storage.dledger.MemberState;
import io.openmessaging.storage.dledger.protocol.LeadershipTransferRequest;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import org.apache.rocketmq.broker.BrokerController;
import org.apache.rocketmq.broker.BrokerStartup;
import org.apache.rocketmq.store.DefaultMessageStore;
import org.apache.rocketmq.store.dledger.DLedgerCommitLog;

/** An unchanged broker that also takes commands on standard input, so that tests need not wait for its timers. */
public class BrokerLauncher {
    public static void main(String[] args) throws Exception {
        BrokerController broker = BrokerStartup.start(BrokerStartup.createBrokerController(args));
        DefaultMessageStore store = (DefaultMessageStore) broker.getMessageStore();
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split(" ");
            switch (words[0]) {
                case "register" -> register(broker, store);
                case "copy" -> broker.getSlaveSynchronize().syncAll();
                case "transfer" -> transfer(((DLedgerCommitLog) store.getCommitLog()).getdLedgerServer(), words[1]);
                default -> throw new IllegalArgumentException("Unknown command: " + line);
            }
        }
    }

    /**
     * Left alone, a broker that misses its first attempt stays unknown for 10 s, and for up to 30 s after a name
     * server's restart. It answers by saying so if it has a slave.
     */
    static void register(BrokerController broker, DefaultMessageStore store) {
        // A replica has no id until the first election is over.
        if (broker.getBrokerConfig().getBrokerId() < 0) return;
        broker.registerBrokerAll(true, false, true);
        boolean linked = store.getHaService() != null && store.getHaService().getConnectionCount().get() > 0;
        if (linked) System.out.println("slave linked");
    }

    /** Asks DLedger to make a peer the leader. It refuses if this is not the leader, or if the peer is far behind. */
    static void transfer(DLedgerServer server, String peerId) throws Exception {
        MemberState state = server.getMemberState();
        LeadershipTransferRequest request = new LeadershipTransferRequest();
        request.setGroup(state.getGroup());
        request.setRemoteId(state.getSelfId());
        request.setTerm(state.currTerm());
        request.setTransferId(state.getSelfId());
        request.setTransfereeId(peerId);
        server.handleLeadershipTransfer(request);
    }
}
