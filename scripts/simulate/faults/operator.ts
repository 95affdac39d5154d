import { messageOf } from '../../../packages/support/errors';
import { Host } from '../machine/host';
import { EPOCH } from '../machine/scheduler';
import { OPERATOR } from '../stage';
import { seconds } from '../trace';
import { pops } from '../world';
import { alone, type FaultKind } from './fault';

export const resize: FaultKind = ({ dice, topic, brokerName }) => {
  const [queues, brokers] = [dice.between(1, 5), dice.pick([brokerName, undefined])];
  return {
    text: `give ${topic} ${queues} queues on ${brokers ?? 'every broker'}`,
    run: (stage) =>
      alone(stage, topic, () => {
        stage.noteRecords(topic);
        stage.history.resizes.push({ topic, at: stage.scheduler.now });
        stage.cluster.createTopic(topic, { queues, brokers });
        return Promise.resolve();
      }),
  };
};

export const recreate: FaultKind = ({ dice, world, topic, forMs }) => {
  // A limit in docs/pop.md.
  if (world.groups.some((group) => pops(group) && group.orderly)) return undefined;
  const queues = dice.between(1, 4);
  return {
    text: `delete ${topic}, and create it with ${queues} queues after ${seconds(forMs)}`,
    run: (stage) =>
      alone(stage, topic, async () => {
        const { cluster, history, scheduler } = stage;
        stage.noteRecords(topic);
        history.deletions.push({ topic, at: scheduler.now });
        cluster.deleteTopic(topic);
        await scheduler.sleep(forMs);
        cluster.createTopic(topic, { queues });
      }),
  };
};

export const reset: FaultKind = ({ dice, group, topic }) => {
  if (group.broadcast) return undefined;
  const backMs = dice.scale(500, 30_000);
  return {
    text: `reset ${group.name} on ${topic} to ${seconds(backMs)} earlier`,
    run: async (stage) => {
      const { scheduler, trace } = stage;
      const host = new Host(stage, { ...OPERATOR, name: `${OPERATOR.name}.${scheduler.now}` });
      const admin = new (stage.programs.client(host.platform).MQAdmin)(stage.clientOptions(host));
      await admin
        .resetOffset(group.name, topic, new Date(EPOCH + scheduler.now - backMs))
        .catch((error: unknown) => trace.tell(OPERATOR.name, `could not reset: ${messageOf(error)}`, group.name));
      await admin.shutdown();
      await stage.checkLeftovers(host);
      host.end();
    },
  };
};
