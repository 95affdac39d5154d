import { types } from 'node:util';
import { requireState } from '../../support/service-state';
import type { MessageExt } from '../../protocol/message-ext';
import { compareQueues, type MessageQueue, queueKey } from '../../protocol/message-queue';
import { queueRule } from '../../protocol/names';
import { type SelectorInput, toSelector } from '../../protocol/selector';
import { timestampRule } from '../../protocol/timestamp';
import { IllegalStateError, InvalidArgumentError, RocketMQError } from '../../support/errors';
import { readOptions, refuse } from '../../support/options';
import { ConsumerImpl } from '../consumer-impl';
import { checkStartPoint } from '../consumer-options';
import type { ConsumerTraits, Member } from '../group/member';
import type { ProcessQueue } from '../pull/process-queue';
import type { OwnedQueue } from '../pull/owned-queue';
import type { ConsumerStatus } from '../status';
import { secondSubscription, selectsSame } from '../subscriptions';
import type { Face } from '../running-consumer';
import {
  litePullAdvice,
  type LitePullConfig,
  litePullRules,
  type PollOptions,
  readPollRequest,
} from './lite-pull-options';
import { PollService } from './poll-service';

/** Where `seek` can go: an offset, the first message at or after a date, or either end of the queue. */
export type SeekTarget = number | Date | 'begin' | 'end';

/** The most that a broker can be set to send in one reply is well below this. */
const PULL_SIZE = 1024;
const MAX_QUEUES_NAMED = 16;

/** The lite pull consumer behind the public class: its two modes, commits and seeks. */
export class DefaultLitePullConsumerImpl extends ConsumerImpl<LitePullConfig> {
  #service: PollService | undefined;
  #assigning: Promise<void> | undefined;
  /** Each queue's last seek. They take effect in the order of the calls, however long each takes. */
  readonly #seeks = new WeakMap<OwnedQueue, Promise<unknown>>();

  override subscribe(topic: string, selector: SelectorInput | undefined): void {
    if (this.subscriptions.assigned) throw mixedModes();
    const [current, added] = [this.subscriptions.selectorOf(topic), toSelector(selector)];
    if (current && this.state === 'CREATE_JUST' && !selectsSame(current, added))
      throw secondSubscription(topic, current, added, `Subscribe once, as in 'a || b'.`);
    super.subscribe(topic, added);
  }

  override unsubscribe(topic: string): void {
    if (this.subscriptions.assigned) throw mixedModes();
    super.unsubscribe(topic);
  }

  assign(queues: readonly MessageQueue[], selector: SelectorInput | undefined): void {
    const { subscriptions, running } = this;
    this.requireUsable('assign queues');
    if (!subscriptions.assigned && (subscriptions.topics.length > 0 || running)) throw mixedModes();
    if (!Array.isArray(queues) || (queues.length === 0 && !running))
      refuse('The queues', 'a list of at least one queue', queues);
    const assigned = queues.map((queue) => Object.freeze(queueRule(queue, 'Each queue')));
    const filter = toSelector(selector);
    subscriptions.assigned = assigned;
    for (const topic of subscriptions.topics)
      if (!assigned.some((queue) => queue.topic === topic)) subscriptions.delete(topic);
    for (const { topic } of assigned) subscriptions.set(topic, filter);
    // At once, so that the next poll returns nothing of the queues that were left out.
    const kept = new Set(assigned.map(queueKey));
    for (const owned of running?.rebalance.owned.values() ?? [])
      if (!kept.has(owned.key) || owned.selector !== subscriptions.selectorOf(owned.queue.topic)) void owned.release();
    this.#assigning = this.#takeAssigned();
  }

  assignment(): MessageQueue[] {
    return this.#owned()
      .filter((owned) => !owned.releasing)
      .map((owned) => owned.queue)
      .sort(compareQueues);
  }

  /** Throws unless the consumer has been started. After a shutdown, polls are empty. */
  service(): PollService {
    if (this.state !== 'RUNNING' && !this.#service?.closed) requireState('poll', this.state, 'RUNNING');
    return this.#service as PollService;
  }

  poll(options: number | PollOptions | undefined): Promise<MessageExt[]> {
    const service = this.service();
    const request = readPollRequest(options, this.config);
    if (this.running?.tools.puller.expect(request.minMessages, request.maxMessages)) {
      for (const owned of this.#owned()) owned.pullMore();
    }
    return service.poll(request);
  }

  ack(message: MessageExt): void {
    if (!this.#service) requireState('acknowledge a message', this.state);
    this.#service?.ack(message);
  }

  async commit(given: MessageExt | readonly MessageExt[] | undefined): Promise<void> {
    this.requireRunning('commit');
    const messages = given === undefined ? undefined : [given].flat();
    const touched = this.#service?.finish(messages);
    const queues = touched ? [...touched].flatMap((queue) => this.#ownerOf(queue)) : this.#owned();
    const results = await Promise.allSettled(queues.map(commitUnlessLeft));
    for (const result of results) if (result.status === 'rejected') throw result.reason;
  }

  async committed(queue: MessageQueue): Promise<number | undefined> {
    const { store } = this.requireRunning('read an offset').tools;
    return store.read(await this.#locate(queue));
  }

  async offsetForTimestamp(queue: MessageQueue, time: Date | number | string): Promise<number> {
    const { instance, config } = this.requireRunning('search a queue').member;
    const timestamp = timestampRule(time, 'The time');
    return instance.queues.offsetAt(config.consumerGroup, await this.#locate(queue), timestamp);
  }

  async seek(given: MessageQueue, target: SeekTarget): Promise<void> {
    const { instance, config } = this.requireRunning('seek').member;
    const queue = queueRule(given, 'The queue');
    if (!(Number.isSafeInteger(target) || target === 'begin' || target === 'end' || types.isDate(target))) {
      refuse('The target of seek()', `an offset, a Date, 'begin' or 'end'`, target);
    }
    const taking = this.#whenTaken(queueKey(queue));
    if (taking) await taking;
    const owned = this.#requireOwned(queue);
    if (owned.processQueue) this.#service?.storeAcks(owned.processQueue);
    const previous = this.#seeks.get(owned);
    const seek = owned.seek(async () => {
      await Promise.allSettled([previous]);
      if (types.isDate(target))
        return instance.queues.offsetAt(config.consumerGroup, queue, timestampRule(target, 'The date'));
      const [min, max] = await Promise.all([instance.queues.minOffset(queue), instance.queues.maxOffset(queue)]);
      if (typeof target === 'string') return target === 'begin' ? min : max;
      if (target >= min && target <= max) return target;
      throw new InvalidArgumentError(
        `Offset ${target} is outside ${owned.key}, whose valid range is ${min} to ${max}.`,
      );
    });
    this.#seeks.set(owned, seek);
    await seek;
  }

  override shutdown(): Promise<void> {
    this.#service?.close();
    return super.shutdown();
  }

  /** As `shutdown`, without the wait for unfinished messages. */
  dispose(): Promise<void> {
    this.#service?.giveUp();
    return this.shutdown();
  }

  override status(): ConsumerStatus {
    const status = super.status();
    const callbacks = this.#service?.callbacks;
    if (!callbacks) return status;
    const queues = status.queues.map((queue) =>
      queue.state === 'consuming' && callbacks.holdsBack(queue) ? { ...queue, state: 'acquiring' as const } : queue,
    );
    return { ...status, ready: status.ready && !callbacks.stalled, queues };
  }

  protected override get responsive(): boolean {
    return !this.#service?.callbacks.allHang;
  }

  protected readConfig(): LitePullConfig {
    const config = readOptions('DefaultLitePullConsumer', this.options, litePullRules, litePullAdvice);
    checkStartPoint(this.options, config);
    return config;
  }

  protected prepare({ autoCommit, consumeMaxSpan, pullBatchSize }: LitePullConfig): ConsumerTraits {
    return {
      consumeType: 'CONSUME_ACTIVELY',
      orderly: false,
      autoCommit,
      pullSize: PULL_SIZE,
      takeSize: pullBatchSize,
      maxSpan: consumeMaxSpan,
    };
  }

  protected createFace({ health }: Member): Face {
    const service = (this.#service = new PollService(this.config, health, {
      store: (queue) => this.#store(queue),
      redeliver: (queue) => this.#redeliver(queue),
    }));
    return {
      reader: service,
      consumeDirectly: () => Promise.reject(new IllegalStateError('A lite pull consumer has no listener to call.')),
      tick: (at) => service.tick(at),
      close: () => service.close(),
    };
  }

  async #takeAssigned(): Promise<void> {
    await this.running?.rebalance.subscriptionsChanged();
    await this.running?.rebalance.attempted();
  }

  /** Undefined unless the queue has been assigned and is not being read yet. */
  #whenTaken(key: string): Promise<void> | undefined {
    const owned = this.running?.rebalance.owned.get(key);
    if (!owned?.processQueue) return this.#assigning;
    if (!owned.releasing || this.state !== 'RUNNING') return undefined;
    if (!this.subscriptions.assigned?.some((queue) => queueKey(queue) === key)) return undefined;
    // It was left and assigned again. After the seek, the release need not wait for the old work.
    this.#redeliver(owned.processQueue);
    return owned.release().then(() => this.#takeAssigned());
  }

  #store(queue: ProcessQueue): void {
    // The queue itself tries a failed commit again, and reports it.
    for (const owned of this.#ownerOf(queue)) owned.commit().catch(() => undefined);
  }

  #redeliver(queue: ProcessQueue): void {
    this.#service?.storeAcks(queue);
    for (const owned of this.#ownerOf(queue)) void owned.seek(() => Promise.resolve(queue.committable));
  }

  #owned(): OwnedQueue[] {
    return [...(this.running?.rebalance.owned.values() ?? [])].filter((owned) => owned.processQueue);
  }

  /** Nothing if the queue has been left or moved since: its messages are then delivered again. */
  #ownerOf(queue: ProcessQueue): OwnedQueue[] {
    const owned = this.running?.rebalance.owned.get(queue.key);
    return owned?.processQueue === queue ? [owned] : [];
  }

  #requireOwned(queue: MessageQueue): OwnedQueue {
    const owned = this.running?.rebalance.owned.get(queueKey(queue));
    if (owned?.processQueue) return owned;
    const keys = this.assignment().map(queueKey);
    const more = keys.length > MAX_QUEUES_NAMED ? ` and ${keys.length - MAX_QUEUES_NAMED} more` : '';
    const list = keys.slice(0, MAX_QUEUES_NAMED).join(', ') || 'none';
    throw new RocketMQError(
      'QUEUE_NOT_OWNED',
      `This consumer does not own ${queueKey(queue)}. It owns ${list}${more}.`,
    );
  }

  /** Checks a queue, and makes sure that its broker's address is known. */
  async #locate(given: MessageQueue): Promise<MessageQueue> {
    const queue = queueRule(given, 'The queue');
    const { routes } = this.requireRunning('find a queue').member.instance;
    if (routes.addressesOf(queue.brokerName).length === 0) await routes.require(queue.topic);
    return queue;
  }
}

/** A handover stores the last offset by itself, and may end while this commit waits for its turn. */
async function commitUnlessLeft(owned: OwnedQueue): Promise<void> {
  const queue = owned.processQueue;
  if (!queue || queue.aborted) return;
  const offset = queue.committable;
  await owned.commit().catch((error: unknown) => {
    if (!queue.aborted || (owned.status().committedOffset ?? -1) < offset) throw error;
  });
}

function mixedModes(): IllegalStateError {
  return new IllegalStateError(
    'subscribe() and assign() cannot be mixed: either the group shares the queues out, or you do.',
  );
}
