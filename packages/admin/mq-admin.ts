import { setMaxListeners } from 'node:events';
import { clientAdvice, type ClientOptions, clientRules } from '../client/client-options';
import { MQClientManager } from '../client/mq-client-manager';
import type { MessageExt } from '../protocol/message-ext';
import type { MessageQueue } from '../protocol/message-queue';
import { deadLetterTopicOf, groupRule, MAX_TOPIC_LENGTH, queueRule, retryTopicOf, topicRule } from '../protocol/names';
import { IllegalStateError, quote, RocketMQError } from '../support/errors';
import {
  boolean,
  duration,
  integer,
  optional,
  readOptions,
  type Resolved,
  type Rules,
  withDefault,
} from '../support/options';
import {
  type AdminContext,
  findRoute,
  groupNotFound,
  masterNames,
  type Position,
  positionOrOffsetRule,
  queuesRule,
  readQueuesOf,
} from './admin-context';
import { createTopic, type CreateTopicOptions } from './create-topic';
import { batchRules, type RedriveOptions } from './dead-letter-batch';
import { type DeadLetterFilter, deadLetterQueues, filterRules, findWaiting, matcherOf, readAt } from './dead-letters';
import { diagnose } from './diagnosis/diagnose';
import type { Finding } from './diagnosis/finding';
import { discard, type DiscardResult } from './discard';
import { find, type FindOptions, type FindResult } from './find/find';
import { type GroupMemberInfo, type GroupView, isKnown, viewGroup } from './group-view';
import { type GroupInfo, type GroupLag, lagByGroup, listGroups } from './groups';
import { type QueueLag, requireLag } from './lag';
import { type ReadOptions, readTopic } from './read-topic';
import { redrive, type RedriveResult } from './redrive';
import { applyReset, type OffsetChange, planReset, type ResetOptions } from './reset-offset';
import { skip, type SkipResult } from './skip';
import { deleteTopic, describeTopic, listTopics, type TopicDescription, type TopicInfo } from './topics';

const off = withDefault(boolean, false);

/** The options of `MQAdmin`. */
export interface AdminOptions extends ClientOptions {
  /** The group name that messages are read under, and that ACL must allow. Nothing joins it or commits for it. */
  readonly readerGroup?: string | undefined;
  /** The largest body that is inflated. A larger one is logged and given as it is stored. */
  readonly maxMessageBytes?: number | undefined;
}

export const adminRules = {
  ...clientRules,
  // Every broker has this group from the start, for Apache's own tools.
  readerGroup: withDefault(groupRule, 'TOOLS_CONSUMER'),
  maxMessageBytes: withDefault(integer(1), 16 * 1024 * 1024),
} satisfies Rules<AdminOptions>;

/** An operator's view of topics and groups. It needs no start, and connects when it is first used. */
export class MQAdmin implements AsyncDisposable {
  readonly #config: Resolved<typeof adminRules>;
  readonly #closed = new AbortController();
  #opened: AdminContext | undefined;

  /** Throws if an option is unknown or wrong. */
  constructor(options: AdminOptions = {}) {
    this.#config = readOptions('MQAdmin', options, adminRules, clientAdvice);
    setMaxListeners(0, this.#closed.signal);
  }

  /** Creates a topic on every master, or adds queues to it, and resolves once it can be used. It never removes queues. */
  async createTopic(topic: string, options: CreateTopicOptions = {}): Promise<void> {
    this.#context.instance.namespace.checkLength(topicRule(topic, 'topic'), MAX_TOPIC_LENGTH);
    await createTopic(this.#context, topic, options);
  }

  /** The cluster's topics, sorted. With `all`, also RocketMQ's own, and the retry and dead-letter topics. */
  async topics(options: { readonly all?: boolean | undefined } = {}): Promise<TopicInfo[]> {
    return listTopics(this.#context, readOptions('topics', options, { all: off }).all);
  }

  /** Whether a topic exists. It rejects when no broker is up, because the name servers then know no topic. */
  async hasTopic(topic: string): Promise<boolean> {
    return (await findRoute(this.#context, topicRule(topic, 'topic'))) !== undefined;
  }

  /** A topic's settings on each broker, the offsets of its queues, and its groups. */
  async describeTopic(topic: string): Promise<TopicDescription> {
    return describeTopic(this.#context, topicRule(topic, 'topic'));
  }

  /** Deletes a topic with its messages, and gives what it held. With `dryRun` it deletes nothing. */
  async deleteTopic(topic: string, options: { readonly dryRun?: boolean | undefined } = {}): Promise<TopicDescription> {
    const { dryRun } = readOptions('deleteTopic', options, { dryRun: off });
    return deleteTopic(this.#context, topicRule(topic, 'topic'), dryRun);
  }

  /** The cluster's consumer groups, or those of one topic, sorted. With `all`, also RocketMQ's own. */
  async groups(
    options: { readonly topic?: string | undefined; readonly all?: boolean | undefined } = {},
  ): Promise<GroupInfo[]> {
    const { topic, all } = readOptions('groups', options, { topic: optional(topicRule), all: off });
    return listGroups(this.#context, topic, all);
  }

  /** The lag of every group, on all its topics or on one, worst first. */
  async lagByGroup(options: { readonly topic?: string | undefined } = {}): Promise<GroupLag[]> {
    return lagByGroup(this.#context, readOptions('lagByGroup', options, { topic: optional(topicRule) }).topic);
  }

  /** How far a group is behind on each queue, of one topic or of all that it reads, its retry topic included. */
  async lag(group: string, options: { readonly topic?: string | undefined } = {}): Promise<QueueLag[]> {
    const { topic } = readOptions('lag', options, { topic: optional(topicRule) });
    if (topic !== undefined) await readQueuesOf(this.#context, topic);
    return requireLag(this.#context, await this.#viewKnown(group), topic);
  }

  /** The group's running consumers, sorted by client id. It rejects for a group that the cluster does not know. */
  async members(group: string): Promise<GroupMemberInfo[]> {
    const { members } = await this.#view(group);
    if (members.length === 0) await this.#requireGroup(group);
    return [...members];
  }

  /** Moves a group, running or stopped, to a place in the queues of a topic. An `offset` needs exactly one queue. */
  async resetOffset(
    group: string,
    topic: string,
    to: Position | { readonly offset: number },
    options: ResetOptions = {},
  ): Promise<OffsetChange[]> {
    const { dryRun, queues } = readOptions('resetOffset', options, { dryRun: off, queues: queuesRule });
    const [name, position] = [topicRule(topic, 'topic'), positionOrOffsetRule(to, 'The place to reset to')];
    const view = await this.#viewKnown(group);
    const changes = await planReset(this.#context, view, name, position, queues);
    if (!dryRun) await applyReset(this.#context, view, changes);
    return changes;
  }

  /**
   * Moves the message that blocks a queue to the group's dead letters, so that the group, running or stopped, goes on.
   * No other message is repeated or skipped. It must be the queue's oldest unfinished message.
   */
  async skip(
    group: string,
    queue: MessageQueue,
    offset: number,
    options: { readonly dryRun?: boolean | undefined } = {},
  ): Promise<SkipResult> {
    const { dryRun } = readOptions('skip', options, { dryRun: off });
    const place = [queueRule(queue, 'queue'), integer(0)(offset, 'offset')] as const;
    return skip(this.#context, await this.#viewKnown(group), ...place, dryRun);
  }

  /** Finds a topic's messages by key or id, wherever they are, and says what each group has done with them. */
  async find(topic: string, options: FindOptions): Promise<FindResult> {
    return find(this.#context, topicRule(topic, 'topic'), options);
  }

  /**
   * The group's dead letters that have not been redriven or discarded. `properties.RETRY_TOPIC` is the topic each was sent
   * to, and `properties.DEAD_LETTER_REASON` says why it died, if this library stored it.
   */
  async *deadLetters(group: string, filter: DeadLetterFilter = {}): AsyncGenerator<MessageExt, void> {
    const [context, matches] = [this.#context, matcherOf(readOptions('deadLetters', filter, filterRules))];
    await this.#requireGroup(groupRule(group, 'group'));
    for (const queue of await deadLetterQueues(context, group)) {
      yield* readAt(context, queue, await findWaiting(context, group, queue, matches));
    }
  }

  /** Takes dead letters off the list of those that wait. Until one expires, a redrive that names its id still sends it. */
  async discard(group: string, options: RedriveOptions = {}): Promise<DiscardResult> {
    const checked = readOptions('discard', options, batchRules);
    await this.#requireGroup(groupRule(group, 'group'));
    return discard(this.#context, group, checked);
  }

  /** Gives dead letters to their group again, and to no other. Each goes once, however often and from wherever this is run. */
  async redrive(group: string, options: RedriveOptions = {}): Promise<RedriveResult> {
    const view = await this.#view(group);
    if (view.members.length === 0) await this.#requireGroup(group);
    return redrive(this.#context, view, options);
  }

  /**
   * Reads a topic without joining or moving a group. It resolves once the start of each queue is fixed. Each batch is of
   * one queue, whose order is kept.
   */
  async read(topic: string, options: ReadOptions = {}): Promise<AsyncGenerator<MessageExt[], void>> {
    return readTopic(this.#context, topicRule(topic, 'topic'), options);
  }

  /**
   * Says why a group may not be getting messages, problems first. It changes nothing. When messages are waiting it watches
   * the offsets for `observeMs`, by default 6,000, as Java consumers commit every 5 s.
   */
  async diagnose(
    group: string,
    options: { readonly topic?: string | undefined; readonly observeMs?: number | undefined } = {},
  ): Promise<Finding[]> {
    const rules = { topic: optional(topicRule), observeMs: withDefault(duration(), 6000) };
    const { topic, observeMs } = readOptions('diagnose', options, rules);
    return diagnose(this.#context, groupRule(group, 'group'), topic, observeMs);
  }

  /** Ends reads and closes its connections. It may be called again. */
  shutdown(): Promise<void> {
    this.#closed.abort(new IllegalStateError('The admin has been shut down; create a new one.'));
    if (this.#opened) MQClientManager.getInstance().release(this.#opened.instance);
    this.#opened = undefined;
    return Promise.resolve();
  }

  /** Calls `shutdown`, for `await using`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.shutdown();
  }

  get #context(): AdminContext {
    const { signal } = this.#closed;
    signal.throwIfAborted();
    const { readerGroup, namesrvAddr, maxMessageBytes, logger } = this.#config;
    return (this.#opened ??= {
      instance: MQClientManager.getInstance().acquire(this.#config),
      readerGroup,
      namesrvAddr,
      maxMessageBytes,
      logger,
      signal,
    });
  }

  async #view(group: string): Promise<GroupView> {
    groupRule(group, 'group');
    return viewGroup(this.#context, group, await masterNames(this.#context));
  }

  /** Rejects for a misspelt group, or when the brokers are down, so that neither gives an empty result. */
  async #requireGroup(group: string): Promise<void> {
    // Routes need no operator's rights, and a proxy serves them.
    for (const topic of [deadLetterTopicOf(group), retryTopicOf(group)])
      if (await this.#context.instance.routes.refresh(topic)) return;
    await this.#viewKnown(group).catch((error: unknown) => {
      if (!(error instanceof RocketMQError && error.code === 'NOT_SUPPORTED')) throw error;
      const advice = 'Check its spelling and the namespace, and that the brokers behind the proxy are up.';
      throw new RocketMQError(
        'GROUP_NOT_FOUND',
        `The group ${quote(group)} has no retry or dead-letter topic. ${advice}`,
      );
    });
  }

  async #viewKnown(group: string): Promise<GroupView> {
    const view = await this.#view(group);
    if (!(await isKnown(this.#context, view))) throw groupNotFound(group);
    return view;
  }
}
