import { setMaxListeners } from 'node:events';
import { clientAdvice, type ClientOptions, clientRules } from '../client/client-options';
import { MQClientManager } from '../client/mq-client-manager';
import type { MessageExt } from '../protocol/message-ext';
import { deadLetterTopicOf, groupRule, MAX_TOPIC_LENGTH, retryTopicOf, topicRule } from '../protocol/names';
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
  groupNotFound,
  listMasters,
  type Position,
  positionRule,
  readQueuesOf,
} from './admin-context';
import { createTopic, type CreateTopicOptions } from './create-topic';
import { deadLetterQueues, findWaiting, readAt } from './dead-letters';
import { diagnose } from './diagnosis/diagnose';
import type { Finding } from './diagnosis/finding';
import { type GroupMemberInfo, type GroupView, isKnown, viewGroup } from './group-view';
import { type QueueLag, requireLag } from './lag';
import { type ReadOptions, readTopic } from './read-topic';
import { redrive, type RedriveOptions, type RedriveResult } from './redrive';
import { applyReset, type OffsetChange, planReset } from './reset-offset';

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

  /** Moves a group, running or stopped, to a place in every queue of a topic. With `dryRun` it only says what would change. */
  async resetOffset(
    group: string,
    topic: string,
    to: Position,
    options: { readonly dryRun?: boolean | undefined } = {},
  ): Promise<OffsetChange[]> {
    const { dryRun } = readOptions('resetOffset', options, { dryRun: withDefault(boolean, false) });
    const [name, position] = [topicRule(topic, 'topic'), positionRule(to, 'The place to reset to')];
    const changes = await planReset(this.#context, await this.#viewKnown(group), name, position);
    if (!dryRun) await applyReset(this.#context, group, changes);
    return changes;
  }

  /** The group's dead letters that have not been redriven. `properties.RETRY_TOPIC` is the topic each was sent to. */
  async *deadLetters(group: string): AsyncGenerator<MessageExt, void> {
    const context = this.#context;
    await this.#requireGroup(groupRule(group, 'group'));
    for (const queue of await deadLetterQueues(context, group)) {
      yield* readAt(context, queue, await findWaiting(context, group, queue));
    }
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
    const { readerGroup, maxMessageBytes, logger } = this.#config;
    return (this.#opened ??= {
      instance: MQClientManager.getInstance().acquire(this.#config),
      readerGroup,
      maxMessageBytes,
      logger,
      signal,
    });
  }

  async #view(group: string): Promise<GroupView> {
    groupRule(group, 'group');
    const brokerNames = (await listMasters(this.#context)).map((data) => data.brokerName);
    return viewGroup(this.#context, group, brokerNames);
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
