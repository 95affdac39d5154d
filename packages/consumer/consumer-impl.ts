import { type EventEmitter, setMaxListeners } from 'node:events';
import { namespaceOf } from '../client/mq-client-instance';
import { MQClientManager } from '../client/mq-client-manager';
import { requireState, type ServiceState } from '../support/service-state';
import type { ConsumeDirectlyBody } from '../protocol/bodies';
import type { MessageQueue } from '../protocol/message-queue';
import { MAX_GROUP_LENGTH, MAX_TOPIC_LENGTH, Namespace, topicRule } from '../protocol/names';
import { type SelectorInput, toSelector } from '../protocol/selector';
import { IllegalStateError, InvalidArgumentError, quote, RocketMQError, toRocketMQError } from '../support/errors';
import { abortSignal, boolean, optional, readOptions, withDefault } from '../support/options';
import type { ConsumerConfig, ConsumerOptions } from './consumer-options';
import type { ConsumerTraits } from './consumer-parts';
import type { ConsumerEvents } from './events';
import { type FilterMessageHook, FilterHooks } from './filter-hooks';
import { CheckedOffsetStore } from './offsets/checked-offset-store';
import { Pauses, type TopicsOrQueues } from './pauses';
import type { QueueReader } from './queue-reader';
import { RunningConsumer } from './running-consumer';
import type { ConsumerStatus } from './status';
import { Subscriptions } from './subscriptions';
import { wireParts, type Wiring } from './wiring';

/** How `start()` deals with a cluster that cannot be reached. */
export interface StartOptions {
  /** Keep trying, instead of rejecting. Wrong options and refused credentials still reject. */
  readonly waitForCluster?: boolean | undefined;
  /** Gives up the start. */
  readonly signal?: AbortSignal | undefined;
}

const startRules = { waitForCluster: withDefault(boolean, false), signal: optional(abortSignal) };

/** The state machine, start sequence and shutdown that the push and lite pull consumers share. */
export abstract class ConsumerImpl<Config extends ConsumerConfig> {
  state: ServiceState = 'CREATE_JUST';
  readonly options: ConsumerOptions;
  protected readonly subscriptions = new Subscriptions();
  protected readonly pauses = new Pauses();
  protected running: RunningConsumer | undefined;
  readonly #emitter: EventEmitter<ConsumerEvents>;
  readonly #filters = new FilterHooks();
  #config: Config | undefined;
  #closing = new AbortController();
  /** What `#teardown` has to undo, last first. */
  readonly #cleanups: (() => unknown)[] = [];
  #starting: Promise<void> | undefined;
  #stopped: Promise<void> | undefined;

  constructor(emitter: EventEmitter<ConsumerEvents>, options: ConsumerOptions) {
    this.#emitter = emitter;
    // Text is kept whole, so that start() can say what is wrong with it.
    this.options = typeof (options as unknown) === 'string' ? options : { ...options };
  }

  /** Checks the options, and throws at the first that is wrong. */
  protected abstract readConfig(): Config;
  /** Throws if something that the start needs has not been set. Otherwise it may add subscriptions of its own. */
  protected abstract prepare(config: Config): ConsumerTraits;
  protected abstract createReader(wiring: Wiring<Config>): QueueReader;
  protected abstract consumeDirectly(record: Buffer, brokerName: string): Promise<ConsumeDirectlyBody>;

  protected get config(): Config {
    return (this.#config ??= this.readConfig());
  }

  /** False when only a restart would get messages flowing again. */
  protected get responsive(): boolean {
    return true;
  }

  /** Has `cleanup` run at shutdown, after the queues have been released and before the connections close. */
  protected defer(cleanup: () => unknown): void {
    this.#cleanups.push(cleanup);
  }

  async start(options: StartOptions = {}): Promise<void> {
    requireState('start a consumer', this.state, 'CREATE_JUST');
    const { waitForCluster, signal } = readOptions('start()', options, startRules);
    this.state = 'START_FAILED';
    this.#closing = new AbortController();
    setMaxListeners(0, this.#closing.signal);
    const cancel = (): void =>
      this.#closing.abort(new RocketMQError('START_CANCELLED', 'The start was aborted.', { cause: signal?.reason }));
    if (signal?.aborted) cancel();
    signal?.addEventListener('abort', cancel);
    try {
      await (this.#starting = this.#start(waitForCluster));
    } finally {
      this.#starting = undefined;
      signal?.removeEventListener('abort', cancel);
    }
  }

  shutdown(): Promise<void> {
    return (this.#stopped ??= this.#shutdown());
  }

  subscribe(topic: string, selector: SelectorInput | undefined): void {
    this.requireUsable('subscribe');
    const name = topicRule(topic, 'The topic');
    this.running?.parts.instance.namespace.checkLength(name, MAX_TOPIC_LENGTH);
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
    const health = running?.parts.health;
    const active = state === 'RUNNING' || (state === 'START_FAILED' && this.#starting !== undefined);
    return {
      state,
      live: state === 'CREATE_JUST' || (active && this.responsive),
      ready: state === 'RUNNING' && this.#starting === undefined && health?.ready === true && this.responsive,
      consumerGroup: this.options.consumerGroup,
      clientId: running?.parts.instance.clientId ?? null,
      counters: { consumed: 0, failed: 0, retried: 0, deadLettered: 0, ...health?.counters },
      bufferedBytes: running?.parts.host.budget.used ?? 0,
      queues: [...(running?.rebalance.owned.values() ?? [])].map((owned) => owned.status()),
      problems: active ? (health?.problems ?? []) : [],
    };
  }

  /** Throws once the consumer has failed to start or has been shut down. */
  protected requireUsable(action: string): void {
    if (this.#starting === undefined || this.state !== 'START_FAILED')
      requireState(action, this.state, 'CREATE_JUST', 'RUNNING');
  }

  /** The started consumer. Callbacks may still use it while a shutdown drains. */
  protected requireRunning(action: string): RunningConsumer {
    if (!this.running || this.#cleanups.length === 0) requireState(action, this.state);
    return this.running as RunningConsumer;
  }

  async #start(waitForCluster: boolean): Promise<void> {
    const { signal } = this.#closing;
    try {
      const { config } = this;
      const traits = this.prepare(config);
      this.#checkNames(config);
      const running = this.#register(config, traits);
      const { store } = running.parts;
      if (store instanceof CheckedOffsetStore) {
        await store.open({ consumerGroup: config.consumerGroup, namespace: namespaceOf(config) ?? config.namespaceV2 });
        this.defer(() => store.close());
      }
      signal.throwIfAborted();
      this.defer(() => running.rebalance.releaseAll());
      this.state = 'RUNNING';
      await running.join(waitForCluster);
    } catch (error) {
      if (this.state === 'RUNNING') this.state = 'START_FAILED';
      this.#closing.abort(error);
      await this.#teardown();
      throw error;
    }
  }

  #checkNames(config: Config): void {
    const namespace = new Namespace(namespaceOf(config));
    namespace.checkLength(config.consumerGroup, MAX_GROUP_LENGTH);
    for (const topic of this.subscriptions.userTopics) namespace.checkLength(topic, MAX_TOPIC_LENGTH);
    if (this.subscriptions.userTopics.length > 0) return;
    throw new InvalidArgumentError('The consumer has no subscription. Call subscribe(topic) before start().');
  }

  /** Takes the group's place in the process's `MQClientInstance`. */
  #register(config: Config, traits: ConsumerTraits): RunningConsumer {
    const manager = MQClientManager.getInstance();
    const instance = manager.acquire(config);
    this.defer(() => manager.release(instance));
    if (instance.hasConsumer(config.consumerGroup)) {
      this.state = 'CREATE_JUST';
      throw new IllegalStateError(
        `The group ${quote(config.consumerGroup)} already has a consumer in this process. Shut that one down, or give this one another instanceName.`,
      );
    }
    const { subscriptions, pauses } = this;
    const parts = wireParts({
      config,
      traits,
      instance,
      subscriptions,
      pauses,
      closing: this.#closing.signal,
      emitter: this.#emitter,
      filters: this.#filters,
      createReader: (wiring) => this.createReader(wiring),
    });
    const running = (this.running = new RunningConsumer(parts, this.consumeDirectly.bind(this)));
    instance.registerConsumer(running);
    this.defer(() => running.leave());
    return running;
  }

  async #shutdown(): Promise<void> {
    this.state = 'SHUTDOWN_ALREADY';
    this.#closing.abort(new RocketMQError('START_CANCELLED', 'The start was cancelled by shutdown().'));
    await this.#starting?.catch(() => undefined);
    await this.#teardown();
  }

  /** Queues are released first, while heartbeats still go out: leaving the group is what sends others to take them. */
  async #teardown(): Promise<void> {
    for (let cleanup; (cleanup = this.#cleanups.at(-1)); this.#cleanups.pop()) {
      try {
        await cleanup();
      } catch (error) {
        this.running?.parts.health.fault('shutdown', toRocketMQError(error));
      }
    }
  }
}
