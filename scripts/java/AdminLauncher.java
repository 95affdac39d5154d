import org.apache.rocketmq.tools.command.MQAdminStartup;

/** An unchanged mqadmin that exits when its command is done, instead of seconds later with its last idle thread. */
public class AdminLauncher {
    public static void main(String[] args) {
        MQAdminStartup.main(args);
        System.exit(0);
    }
}
