import { type EventEmitter, setMaxListeners } from 'node:events';
import { namespaceOf } from '../client/mq-client-instance';
import { MQClientManager } from '../client/mq-client-manager';
import { requireState, type ServiceState } from '../support/service-state';
import type { MessageQueue } from '../protocol/message-queue';
import { MAX_GROUP_LENGTH, MAX_TOPIC_LENGTH, Namespace, topicRule } from '../protocol/names';
import { type SelectorInput, toSelector } from '../protocol/selector';
import { IllegalStateError, InvalidArgumentError, quote, RocketMQError } from '../support/errors';
import { abortSignal, boolean, optional, readOptions, withDefault } from '../support/options';
import type { ConsumerConfig, ConsumerOptions } from './consumer-options';
import type { ConsumerEvents } from './events';
import { type FilterMessageHook, FilterHooks } from './filter-hooks';
import type { ConsumerTraits, Member } from './group/member';
import { Pauses, type TopicsOrQueues } from './pauses';
import { type Face, RunningConsumer } from './running-consumer';
import type { SendBack } from './send-back';
import type { ConsumerStatus } from './status';
import { Subscriptions } from './subscriptions';

/** How `start()` deals with a cluster that cannot be reached. */
export interface StartOptions {
  /** Keep trying, instead of rejecting. Wrong options and refused credentials still reject. */
  readonly waitForCluster?: boolean | undefined;
  /** Gives up the start. */
  readonly signal?: AbortSignal | undefined;
}

const startRules = { waitForCluster: withDefault(boolean, false), signal: optional(abortSignal) };

type Phase =
  | { readonly name: 'created' | 'running' | 'failed' }
  | { readonly name: 'starting' | 'shut down'; readonly done: Promise<void> };

/** The states, subscriptions and status that all consumers share. */
export abstract class ConsumerImpl<Config extends ConsumerConfig> {
  readonly options: ConsumerOptions;
  protected readonly subscriptions = new Subscriptions();
  protected readonly pauses = new Pauses();
  protected running: RunningConsumer | undefined;
  readonly #emitter: EventEmitter<ConsumerEvents>;
  readonly #filters = new FilterHooks();
  #config: Config | undefined;
  #closing = new AbortController();
  #phase: Phase = { name: 'created' };

  constructor(emitter: EventEmitter<ConsumerEvents>, options: ConsumerOptions) {
    this.#emitter = emitter;
    // Text is kept whole, so that start() can say what is wrong with it.
    this.options = typeof (options as unknown) === 'string' ? options : { ...options };
  }

  /** Checks the options, and throws at the first that is wrong. */
  protected abstract readConfig(): Config;
  /** Throws if something that the start needs has not been set. Otherwise it may add subscriptions of its own. */
  protected abstract prepare(config: Config): ConsumerTraits;
  protected abstract createFace(member: Member, sendBack: SendBack): Face;

  /** As in Java, a start counts as failed until it has got far enough. */
  get state(): ServiceState {
    const { name } = this.#phase;
    if (name === 'created') return 'CREATE_JUST';
    if (name === 'shut down') return 'SHUTDOWN_ALREADY';
    return this.running?.state === 'open' ? 'RUNNING' : 'START_FAILED';
  }

  protected get config(): Config {
    return (this.#config ??= this.readConfig());
  }

  /** False when only a restart would get messages flowing again. */
  protected get responsive(): boolean {
    return true;
  }

  async start(options: StartOptions = {}): Promise<void> {
    requireState('start a consumer', this.state, 'CREATE_JUST');
    const { waitForCluster, signal } = readOptions('start()', options, startRules);
    const closing = (this.#closing = new AbortController());
    setMaxListeners(0, closing.signal);
    const cancel = (): void =>
      closing.abort(new RocketMQError('START_CANCELLED', 'The start was aborted.', { cause: signal?.reason }));
    if (signal?.aborted) cancel();
    this.#phase = { name: 'failed' };
    const running = (this.running = this.#build());
    const starting = { name: 'starting', done: this.#start(running, waitForCluster) } as const;
    this.#phase = starting;
    signal?.addEventListener('abort', cancel);
    try {
      await starting.done;
    } finally {
      if (this.#phase === starting) this.#phase = { name: running.state === 'open' ? 'running' : 'failed' };
      signal?.removeEventListener('abort', cancel);
    }
  }

  shutdown(): Promise<void> {
    const phase = this.#phase;
    if (phase.name === 'shut down') return phase.done;
    const started = phase.name === 'starting' ? phase.done.catch(() => undefined) : undefined;
    const done = Promise.resolve(started).then(() => this.#stop());
    this.#phase = { name: 'shut down', done };
    this.#closing.abort(new RocketMQError('START_CANCELLED', 'The start was cancelled by shutdown().'));
    return done;
  }

  subscribe(topic: string, selector: SelectorInput | undefined): void {
    this.requireUsable('subscribe');
    const name = topicRule(topic, 'The topic');
    this.running?.member.instance.namespace.checkLength(name, MAX_TOPIC_LENGTH);
    this.subscriptions.set(name, toSelector(selector));
    void this.running?.rebalance.subscriptionsChanged();
  }

  unsubscribe(topic: string): void {
    if (!this.subscriptions.userTopics.includes(topic)) return;
    this.subscriptions.delete(topic);
    void this.running?.rebalance.subscriptionsChanged();
  }

  setPaused(paused: boolean, targets: TopicsOrQueues | undefined): void {
    this.pauses.set(paused, targets);
    for (const owned of this.running?.rebalance.owned.values() ?? []) owned.applyPause();
    this.running?.pop?.applyPause();
  }

  addFilter(hook: FilterMessageHook): void {
    this.#filters.add(hook);
  }

  /** Works before the start too, on a connection of its own. */
  async fetchQueues(topic: string): Promise<MessageQueue[]> {
    this.requireUsable('fetch queues');
    const name = topicRule(topic, 'The topic');
    const manager = MQClientManager.getInstance();
    const instance = manager.acquire(this.config);
    try {
      return [...(await instance.routes.require(name)).readQueues];
    } finally {
      manager.release(instance);
    }
  }

  status(): ConsumerStatus {
    const { state, running } = this;
    const health = running?.member.health;
    const { name } = this.#phase;
    const active = name === 'starting' || name === 'running';
    return {
      state,
      live: state === 'CREATE_JUST' || (active && this.responsive),
      ready: name === 'running' && health?.ready === true && this.responsive,
      consumerGroup: this.options.consumerGroup,
      clientId: running?.member.instance.clientId ?? null,
      counters: { consumed: 0, failed: 0, retried: 0, deadLettered: 0, ...health?.counters },
      bufferedBytes: running?.tools.host.budget.used ?? 0,
      queues: running?.queueStatus() ?? [],
      problems: active ? (health?.problems ?? []) : [],
    };
  }

  /** Throws once the consumer has failed to start or has been shut down. */
  protected requireUsable(action: string): void {
    if (this.#phase.name !== 'starting') requireState(action, this.state, 'CREATE_JUST', 'RUNNING');
  }

  /** The started consumer. Callbacks may still use it while a shutdown drains. */
  protected requireRunning(action: string): RunningConsumer {
    if (!this.running || this.running.state === 'stopped') requireState(action, this.state);
    return this.running as RunningConsumer;
  }

  /** Checks what the user has set, and takes the group's place in the process's `MQClientInstance`. */
  #build(): RunningConsumer {
    const { config, subscriptions, pauses } = this;
    const traits = this.prepare(config);
    const namespace = new Namespace(namespaceOf(config));
    namespace.checkLength(config.consumerGroup, MAX_GROUP_LENGTH);
    for (const topic of subscriptions.userTopics) namespace.checkLength(topic, MAX_TOPIC_LENGTH);
    if (subscriptions.userTopics.length === 0)
      throw new InvalidArgumentError('The consumer has no subscription. Call subscribe(topic) before start().');
    const instance = MQClientManager.getInstance().acquire(config);
    if (instance.hasConsumer(config.consumerGroup)) {
      MQClientManager.getInstance().release(instance);
      this.#phase = { name: 'created' };
      throw new IllegalStateError(
        `The group ${quote(config.consumerGroup)} already has a consumer in this process. Shut that one down, or give this one another instanceName.`,
      );
    }
    return new RunningConsumer({
      config,
      traits,
      instance,
      subscriptions,
      pauses,
      closing: this.#closing.signal,
      emitter: this.#emitter,
      filters: this.#filters,
      createFace: (member, sendBack) => this.createFace(member, sendBack),
    });
  }

  async #start(running: RunningConsumer, waitForCluster: boolean): Promise<void> {
    try {
      await running.start(waitForCluster);
    } catch (error) {
      this.#closing.abort(error);
      await this.#stop();
      throw error;
    }
  }

  async #stop(): Promise<void> {
    if (!this.running || this.running.state === 'stopped') return;
    await this.running.stop();
    MQClientManager.getInstance().release(this.running.member.instance);
  }
}
