import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.Gson;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.rocketmq.client.consumer.AllocateMessageQueueStrategy;
import org.apache.rocketmq.client.consumer.rebalance.*;
import org.apache.rocketmq.common.message.MessageQueue;

/** Reads a JSON array of groups, and prints for each a line with what every official strategy gives every member. */
public class Allocations {
  record Group(
      List<MessageQueue> queues, List<String> members, List<MessageQueue> configured, Set<String> rooms, int virtualNodes) {}

  static class ByInitial implements AllocateMachineRoomNearby.MachineRoomResolver {
    public String brokerDeployIn(MessageQueue queue) {
      return queue.getBrokerName().substring(0, 1);
    }

    public String consumerDeployIn(String clientId) {
      return clientId.substring(0, 1);
    }
  }

  public static void main(String[] args) {
    var gson = new Gson();
    var out = new PrintStream(System.out, true, UTF_8);
    for (Group group : gson.fromJson(new InputStreamReader(System.in, UTF_8), Group[].class)) {
      var askers = new ArrayList<>(group.members);
      askers.add("stranger");
      var results = new ArrayList<Object>();
      for (var strategy : strategiesFor(group)) {
        var shares = askers.stream().map(id -> strategy.allocate("g", id, group.queues, group.members)).toList();
        results.add(Map.of("name", strategy.getName(), "shares", shares));
      }
      out.println(gson.toJson(results));
    }
  }

  static List<AllocateMessageQueueStrategy> strategiesFor(Group group) {
    var byConfig = new AllocateMessageQueueByConfig();
    byConfig.setMessageQueueList(group.configured);
    var byRoom = new AllocateMessageQueueByMachineRoom();
    byRoom.setConsumeridcs(group.rooms);
    return List.of(
        new AllocateMessageQueueAveragely(),
        new AllocateMessageQueueAveragelyByCircle(),
        byConfig,
        byRoom,
        new AllocateMachineRoomNearby(new AllocateMessageQueueAveragely(), new ByInitial()),
        new AllocateMachineRoomNearby(new AllocateMessageQueueConsistentHash(group.virtualNodes), new ByInitial()),
        new AllocateMessageQueueConsistentHash(),
        new AllocateMessageQueueConsistentHash(group.virtualNodes, Allocations::weakHash));
  }

  static long weakHash(String key) {
    long sum = 0;
    for (byte b : key.getBytes(UTF_8)) sum += b & 0xff;
    return sum % 16 - 8;
  }
}
