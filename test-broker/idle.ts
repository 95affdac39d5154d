import { type MessageQueue, queueKey } from '../packages/protocol/message-queue';
import { isRetryTopic } from '../packages/protocol/names';
import { quote } from '../packages/remoting/errors';
import { askOffsets } from './broker/admin';
import type { Broker } from './broker/broker';

/** The topics that a group reads: those in its heartbeats, or else those on which it has committed. */
export function topicsOf(masters: readonly Broker[], group: string): string[] {
  const online = masters.flatMap((broker) => broker.members.online(group) ?? []);
  const views = online.length > 0 ? online : masters.flatMap((broker) => broker.members.lastSeen(group) ?? []);
  const subscribed = views.flatMap(({ subscriptions }) => [...subscriptions.keys()]);
  return [...new Set(subscribed.length > 0 ? subscribed : masters.flatMap(({ offsets }) => offsets.topicsOf(group)))];
}

/** What keeps a group from being idle, one phrase for each cause. */
export async function findPending(
  masters: readonly Broker[],
  group: string,
  topics: readonly string[],
): Promise<string[]> {
  if (topics.length === 0) return ['no consumer of that group has subscribed to anything'];
  const pending: string[] = [];
  const isBroadcast = masters.some((broker) => broker.members.lastSeen(group)?.data.messageModel === 'BROADCASTING');
  for (const broker of masters) {
    for (const topic of topics.filter((name) => broker.topics.has(name))) {
      if (!isBroadcast) pending.push(...lagOf(broker, topic, (mq) => broker.offsets.get(group, topic, mq.queueId)));
      else if (!isRetryTopic(topic)) pending.push(...(await broadcastLagOf(broker, group, topic)));
    }
  }
  if (pending.length > 0 && !masters.some(({ members }) => members.online(group))) {
    pending.unshift('the group has no members');
  }
  return pending;
}

function lagOf(broker: Broker, topic: string, offsetOf: (queue: MessageQueue) => number | undefined): string[] {
  return broker.queuesOf(topic).flatMap((mq) => {
    const { minOffset, maxOffset } = broker.store.queue(topic, mq.queueId);
    const offset = offsetOf(mq);
    const left = maxOffset - Math.max(minOffset, offset ?? 0);
    if (left <= 0) return [];
    const state = `offset ${offset ?? 'none'} of ${maxOffset}${broker.running ? '' : ', broker stopped'}`;
    return `${queueKey(mq)} has ${left} left (${state})`;
  });
}

/** Broadcast members keep their own offsets, so each has to be asked. */
async function broadcastLagOf(broker: Broker, group: string, topic: string): Promise<string[]> {
  const answers = await askOffsets(broker, group, topic);
  if (answers.length === 0) return [`no broadcast member is connected to ${broker.brokerName} to give its offsets`];
  return answers.flatMap(([clientId, table]) => {
    if (!table) return `${quote(clientId)} did not give its offsets`;
    const offsets = new Map([...table].map(([mq, offset]) => [queueKey(mq), offset]));
    return lagOf(broker, topic, (mq) => offsets.get(queueKey(mq))).map((lag) => `${lag} for ${quote(clientId)}`);
  });
}
