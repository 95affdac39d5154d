import { PopApi } from '../../client/pop-api';
import { POP_RETRY_KINDS } from '../../protocol/checkpoint';
import { MessageExt } from '../../protocol/message-ext';
import type { MessageQueue } from '../../protocol/message-queue';
import { isRetryTopic, retryTopicOf } from '../../protocol/names';
import { Property } from '../../protocol/properties';
import { RecordSet } from '../../protocol/record-set';
import { isOutage, messageOf, quote, RocketMQError } from '../../support/errors';
import { fanOut } from '../../support/fan-out';
import { now } from '../../support/time';
import type { Member } from '../group/member';
import type { OwnedQueue } from '../pull/owned-queue';
import { type SendBack, UNCOUNTED } from '../send-back';
import { PopperNote } from './popper-note';

/** How often to look on a broker where the group is known to have popped, and on any other, where Java members may have. */
const KNOWN_INTERVAL_MS = 10_000;
const UNKNOWN_INTERVAL_MS = 60_000;
/** In the first minute, when most of them come back. */
const EARLY_INTERVAL_MS = 2000;

export interface LeftoverRetriesOptions {
  readonly sendBack: SendBack;
  readonly owned: ReadonlyMap<string, OwnedQueue>;
  /** Whether this member's own pops bring the topic's retries. */
  readonly popsRetries: (topic: string) => boolean;
}

/** Records of a POP retry topic, which do not name the topic that they were sent to. */
class PopRetries extends RecordSet {
  topic = '';

  override topicAt(): string {
    return this.topic;
  }
}

/**
 * Moves retries from a group's POP retry topics to its ordinary one, once the group no longer pops them.
 *
 * A message that was not acknowledged when the group changed to pull mode comes back only in a POP retry topic, up to
 * hours later. On each broker, the member that owns the first queue of the ordinary retry topic does this work.
 */
export class LeftoverRetries {
  readonly #member: Member;
  readonly #options: LeftoverRetriesOptions;
  readonly #note: PopperNote;
  /** By topic and broker. */
  readonly #dueAt = new Map<string, number>();
  readonly #createdAt = now();
  #work: Promise<unknown> | undefined;
  #checkedAt = -Infinity;

  constructor(member: Member, options: LeftoverRetriesOptions) {
    this.#member = member;
    this.#options = options;
    this.#note = new PopperNote(member.instance, member.config.consumerGroup);
  }

  tick(at: number): void {
    const { instance, config, subscriptions, closing } = this.#member;
    if (this.#work || closing.aborted || at - this.#checkedAt < EARLY_INTERVAL_MS / 2) return;
    this.#checkedAt = at;
    const retryTopic = retryTopicOf(config.consumerGroup);
    const topics = subscriptions.userTopics.filter(
      (topic) => !isRetryTopic(topic) && !this.#options.popsRetries(topic),
    );
    const due = [...this.#options.owned.values()]
      .filter(({ queue, processQueue }) => queue.topic === retryTopic && queue.queueId === 0 && processQueue)
      .flatMap(({ queue: { brokerName } }) => topics.map((topic) => ({ topic, brokerName })))
      .filter(({ topic, brokerName }) => instance.routes.cached(topic)?.brokerNames.includes(brokerName))
      .filter(({ topic, brokerName }) => at >= (this.#dueAt.get(`${topic}@${brokerName}`) ?? 0));
    if (due.length === 0) return;
    this.#work = fanOut(due, ({ topic, brokerName }) => this.#look(topic, brokerName)).then(
      () => (this.#work = undefined),
    );
  }

  async #look(topic: string, brokerName: string): Promise<void> {
    const { instance, config, health, closing } = this.#member;
    const api = new PopApi(instance, config.consumerGroup);
    const source = `pop retries ${topic}@${brokerName}` as const;
    const knownIntervalMs = now() - this.#createdAt < UNKNOWN_INTERVAL_MS ? EARLY_INTERVAL_MS : KNOWN_INTERVAL_MS;
    let intervalMs = UNKNOWN_INTERVAL_MS;
    let moving: string | undefined;
    try {
      const history = await this.#note.read(topic, brokerName);
      if (history === 'popped') await this.#note.writePulled(topic, brokerName);
      if (history !== 'never') intervalMs = knownIntervalMs;
      for (const kind of history === 'popping' ? [] : POP_RETRY_KINDS) {
        const first = { topic: api.storedTopic(topic, kind), brokerName, queueId: 0 };
        for (const queue of await this.#queuesOf(first, history !== 'never')) {
          intervalMs = knownIntervalMs;
          moving = queue.topic;
          await this.#move(topic, queue);
        }
      }
      health.clear(source);
    } catch (cause) {
      intervalMs = knownIntervalMs;
      // Others report a server that is down.
      if (moving !== undefined && !isOutage(cause) && !closing.aborted)
        health.raise(source, moving, notMoved(moving, cause));
    }
    this.#dueAt.set(`${topic}@${brokerName}`, now() + intervalMs);
  }

  /** A broker tells the name servers of a new POP retry topic up to 30 s late, but gives the group an offset there at once. */
  async #queuesOf(first: MessageQueue, askBroker: boolean): Promise<MessageQueue[]> {
    const { instance, config } = this.#member;
    const route = await instance.routes.refresh(first.topic);
    const routed = route?.readQueues.filter(({ brokerName }) => brokerName === first.brokerName) ?? [];
    if (routed.length > 0 || !askBroker) return routed;
    const stored = await instance.queues.committed(config.consumerGroup, first).catch(() => undefined);
    return stored?.offset === undefined ? [] : [first];
  }

  async #move(topic: string, queue: MessageQueue): Promise<void> {
    const { instance, config, closing } = this.#member;
    const { consumerGroup } = config;
    let offset = (await instance.queues.committed(consumerGroup, queue)).offset ?? 0;
    while (!closing.aborted && !this.#options.popsRetries(topic)) {
      const { records, nextOffset } = await instance.queues.pull({ consumerGroup, queue, offset, maxMessages: 32 });
      if (nextOffset === offset) return;
      const retries = Object.assign(new PopRetries(records, { queue, namespace: instance.namespace, tags: [] }), {
        topic,
      });
      const group = instance.namespace.wrap(consumerGroup);
      const messages = retries.positions
        .map((_, index) => new MessageExt(retries, index))
        // Another group's name and topic can give the same retry topic.
        .filter(({ properties }) => (properties[Property.ORIGIN_GROUP] ?? group) === group);
      await fanOut(messages, (message) => this.#options.sendBack.send(message, UNCOUNTED));
      await instance.queues.commit(consumerGroup, [{ queue, offset: (offset = nextOffset) }]);
    }
  }
}

function notMoved(storedTopic: string, cause: unknown): RocketMQError {
  const message = `The group has used POP before, and ${quote(storedTopic)} may hold retries from then. They cannot be moved to the group's retry topic. ${messageOf(cause)}`;
  return new RocketMQError('POP_RETRIES_STUCK', message, { cause, retriable: true });
}
