import { storedTopicOf } from '../packages/protocol/checkpoint';
import { type MessageQueue, queueKey } from '../packages/protocol/message-queue';
import { deadLetterTopicOf, groupRule, isRetryTopic, topicRule } from '../packages/protocol/names';
import { quote, TimeoutError } from '../packages/support/errors';
import {
  boolean,
  duration,
  oneOrMore,
  optional,
  readOptions,
  type Rules,
  withDefault,
} from '../packages/support/options';
import { now, sleep, within } from '../packages/support/time';
import { askOffsets } from './broker/admin';
import type { Broker } from './broker/broker';

const IDLE_POLL_MS = 5;
/** Each move of the clock costs a poll, so with this many delayed messages or more it passes several at once. */
const SKIPPED_ONE_BY_ONE = 8;

/** The options of `waitForIdle`. */
export interface WaitForIdleOptions {
  /** Real time after which it rejects, saying what is pending. Default 4,000, which is inside Jest's own limit. */
  readonly timeoutMs?: number;
  /** Also waits for the group's retries and delayed messages, moving the clock on. Default false. */
  readonly skipDelays?: boolean;
  /** The topics to look at. Default: all that the group subscribes to, and its retries. */
  readonly topics?: string | readonly string[];
}

const rules = {
  timeoutMs: withDefault(duration(), 4000),
  skipDelays: withDefault(boolean, false),
  topics: optional(oneOrMore(topicRule)),
} satisfies Rules<WaitForIdleOptions>;

/** A cluster's clock. */
interface Time {
  now(): number;
  advanceTime(ms: number): void;
}

/** Polls until nothing is pending for the group, and rejects with what still is at the timeout. */
export async function waitForIdle(
  presentMasters: () => readonly Broker[],
  time: Time,
  group: string,
  options: WaitForIdleOptions,
): Promise<void> {
  groupRule(group, 'group');
  const { timeoutMs, skipDelays, topics } = readOptions('waitForIdle', options, rules);
  const deadline = now() + timeoutMs;
  let pending = ['a member has not answered when asked for its offsets'];
  do {
    // Anything whose timer is about to fire counts as due.
    time.advanceTime(0);
    const masters = presentMasters();
    const watched = topics ?? topicsOf(masters, group);
    const skip = (): boolean => skipDelays && skipToNextDelay(masters, time, group, watched);
    skip();
    const finding = findPending(masters, group, watched);
    if (!(await within(Math.max(deadline - now(), 100), finding))) break;
    pending = [...missing(masters, topics ?? []), ...(await finding)];
    if (pending.length === 0 && !skip()) return;
    await sleep(IDLE_POLL_MS);
  } while (now() < deadline);
  const causes = pending.slice(0, 10).join('; ') + (pending.length > 10 ? `; and ${pending.length - 10} more` : '');
  throw new TimeoutError(`The group ${quote(group)} was not idle after ${timeoutMs} ms: ${causes || 'retries go on'}.`);
}

/** Moves the clock to the next delayed message of these topics, or past a share of many. False if there is none. */
function skipToNextDelay(masters: readonly Broker[], time: Time, group: string, watched: readonly string[]): boolean {
  const topics = [...withPopRetries(group, watched), deadLetterTopicOf(group)];
  const times = masters
    .flatMap(({ store, pops }) => [...store.delayed, ...pops.invisibleOf(group).filter(({ isDelayed }) => isDelayed)])
    .flatMap(({ topic, dueAt }) => (topics.includes(topic) ? dueAt : []))
    .sort((a, b) => a - b);
  const next = times[Math.floor(times.length / SKIPPED_ONE_BY_ONE)];
  if (next !== undefined) time.advanceTime(Math.max(0, Math.ceil(next - time.now())));
  return next !== undefined;
}

function withPopRetries(group: string, topics: readonly string[]): string[] {
  return topics.flatMap((topic) => [topic, storedTopicOf(group, topic, 1)]);
}

/** A misspelt topic must not count as consumed. */
function missing(masters: readonly Broker[], topics: readonly string[]): string[] {
  const unknown = topics.filter((topic) => !masters.some((broker) => broker.topics.has(topic)));
  return unknown.map((topic) => `the topic ${quote(topic)} does not exist`);
}

/** The topics that a group reads: those in its heartbeats, or else those on which it has committed. */
function topicsOf(masters: readonly Broker[], group: string): string[] {
  const online = masters.flatMap((broker) => broker.members.online(group) ?? []);
  const views = online.length > 0 ? online : masters.flatMap((broker) => broker.members.lastSeen(group) ?? []);
  const subscribed = views.flatMap(({ subscriptions }) => [...subscriptions.keys()]);
  return [...new Set(subscribed.length > 0 ? subscribed : masters.flatMap(({ offsets }) => offsets.topicsOf(group)))];
}

/** What keeps a group from being idle, one phrase for each cause. */
async function findPending(masters: readonly Broker[], group: string, topics: readonly string[]): Promise<string[]> {
  if (topics.length === 0) return ['no consumer of that group has subscribed to anything'];
  const pending: string[] = [];
  const isBroadcast = masters.some((broker) => broker.members.lastSeen(group)?.data.messageModel === 'BROADCASTING');
  for (const broker of masters) {
    const popped = broker.pops.invisibleOf(group).filter(({ isDelayed }) => !isDelayed);
    for (const topic of withPopRetries(group, topics).filter((name) => broker.topics.has(name))) {
      const { length } = popped.filter((message) => message.topic === topic);
      if (length > 0) pending.push(`${topic}@${broker.brokerName} has ${length} popped and not acknowledged`);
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
