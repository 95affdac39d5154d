import type { EventEmitter } from 'node:events';
import type { GroupMember } from '../client/group-member';
import { Heartbeats } from '../client/heartbeats';
import { type MQClientInstance, namespaceOf } from '../client/mq-client-instance';
import type { ConsumerData } from '../protocol/bodies';
import type { MessageExt } from '../protocol/message-ext';
import { ConnectionError, isRetriable, toRocketMQError } from '../support/errors';
import { Backoff, now, unlessAborted } from '../support/time';
import { clearInterval, setInterval } from '../support/timers';
import { BrokerAnswers } from './broker-answers';
import type { ConsumerConfig } from './consumer-options';
import type { ConsumerEvents } from './events';
import type { FilterHooks } from './filter-hooks';
import type { Member } from './group/member';
import { RebalanceImpl } from './group/rebalance-impl';
import { asOutage, Health } from './health';
import { undecodable } from './held-queue';
import { CheckedOffsetStore } from './offsets/checked-offset-store';
import { LocalFileOffsetStore } from './offsets/local-file-offset-store';
import type { ConsumerStore } from './offsets/offset-store';
import { QueueProbe } from './offsets/queue-probe';
import { RemoteBrokerOffsetStore } from './offsets/remote-broker-offset-store';
import type { Pauses } from './pauses';
import { LeftoverRetries } from './pop/leftover-retries';
import { PopService, type PopUse } from './pop/pop-service';
import { Budget } from './pull/budget';
import { OldestMessage } from './pull/oldest-message';
import { OwnedQueue, type PullTools } from './pull/owned-queue';
import type { ProcessQueue, ProcessQueueHost } from './pull/process-queue';
import { PullAPIWrapper } from './pull/pull-api-wrapper';
import type { QueueReader } from './pull/queue-reader';
import { SendBack } from './send-back';
import type { QueueStatus } from './status';

const TICK_MS = 100;
const START_ATTEMPTS = 3;

/** What a kind of consumer adds to the parts that all share. */
export interface Face {
  readonly reader: QueueReader;
  /** Set if the consumer may pop. */
  readonly pop?: PopUse | undefined;
  readonly consumeDirectly: GroupMember['consumeDirectly'];
  /** Called ten times a second. */
  readonly tick: (at: number) => void;
  /** Called at shutdown, after the group has been left and before the connections close. */
  readonly close: () => unknown;
}

export interface RunningConsumerOptions extends Omit<Member, 'heartbeats' | 'health'> {
  readonly emitter: EventEmitter<ConsumerEvents>;
  readonly pauses: Pauses;
  readonly filters: FilterHooks;
  readonly createFace: (member: Member, sendBack: SendBack) => Face;
}

/** A consumer from its start to its shutdown: its parts, the order of both, and the one timer of its background work. */
export class RunningConsumer {
  /** Callbacks may still use the consumer while it is `stopping`. */
  state: 'opening' | 'open' | 'stopping' | 'stopped' = 'opening';
  readonly member: Member;
  readonly sendBack: SendBack;
  readonly tools: PullTools;
  readonly rebalance: RebalanceImpl;
  readonly pop: PopService | undefined;
  readonly #leftovers: LeftoverRetries;
  readonly #face: Face;
  readonly #answers: BrokerAnswers;
  readonly #timer: NodeJS.Timeout;

  constructor({ emitter, pauses, filters, createFace, ...given }: RunningConsumerOptions) {
    const { config, traits, instance } = given;
    const { consumerGroup } = config;
    const health = new Health(emitter, config.logger, consumerGroup);
    const heartbeats = new Heartbeats({ instance, consumerGroup, data: () => heartbeatData(member) });
    const member: Member = (this.member = { ...given, health, heartbeats });
    this.sendBack = new SendBack(instance, consumerGroup, health);
    const { reader, consumeDirectly, pop: popUse } = (this.#face = createFace(member, this.sendBack));
    const host: ProcessQueueHost = {
      budget: new Budget(config.maxBufferedBytes),
      maxMessageBytes: config.maxMessageBytes,
      maxSpan: traits.maxSpan,
      orderly: traits.orderly,
      wants: (message) => filters.pass(message, health),
      onReady: (queue) => reader.dispatcher.wake(queue),
      onSettled: (queue, message, outcome) => reader.settle(queue, message, outcome),
      onCodecFailure: (error) => health.raise('codec', '', error),
      onUndecodable: (queue, message, cause, onSafe) => this.#setAside(queue, message, cause, onSafe),
    };
    const store = storeFor(config, instance);
    const probe = new QueueProbe(instance.queues, consumerGroup);
    const tools = (this.tools = {
      store,
      probe,
      host,
      reader,
      pauses,
      puller: new PullAPIWrapper(member, host.budget),
    });
    const pop = (this.pop = popUse && new PopService(member, popUse, tools));
    this.rebalance = new RebalanceImpl(member, store, (options) => new OwnedQueue(member, tools, options), pop);
    const popsRetries = (topic: string): boolean => !traits.orderly && pop?.pops(topic) === true;
    this.#leftovers = new LeftoverRetries(member, {
      sendBack: this.sendBack,
      owned: this.rebalance.owned,
      popsRetries,
    });
    const oldest = new OldestMessage(member, reader, this.sendBack);
    this.#answers = new BrokerAnswers(member, this.rebalance, consumeDirectly, oldest);
    instance.registerConsumer(this.#answers);
    // The timer also keeps the process alive through an outage, when there may be no socket.
    this.#timer = setInterval(() => this.#tick(), TICK_MS);
  }

  /** Opens the offset store, joins the group and takes the first queues. */
  async start(waitForCluster: boolean): Promise<void> {
    const { config, closing, health } = this.member;
    const namespace = namespaceOf(config) ?? config.namespaceV2;
    if (this.tools.store.open) await this.tools.store.open({ consumerGroup: config.consumerGroup, namespace });
    this.state = 'open';
    const backoff = new Backoff(100, 2000);
    for (let attempt = 1; ; attempt++) {
      closing.throwIfAborted();
      try {
        await unlessAborted(this.rebalance.start(), closing);
        health.clear('start');
        return;
      } catch (error) {
        closing.throwIfAborted();
        // One dropped connection does not mean that the cluster is down.
        const wasDropped = error instanceof ConnectionError && attempt < START_ATTEMPTS;
        if (!(waitForCluster ? isRetriable(error) : wasDropped)) throw error;
        const outage = this.rebalance.brokerNames().size > 0 ? 'BROKER_UNREACHABLE' : 'NAMESRV_UNREACHABLE';
        if (waitForCluster) health.raise('start', '', asOutage(outage, error));
        await backoff.wait(closing);
      }
    }
  }

  /** Queues are released first, while heartbeats still go out: leaving the group is what sends others to take them. */
  async stop(): Promise<void> {
    const { heartbeats, instance, health } = this.member;
    const report = (error: unknown): void => health.fault('shutdown', toRocketMQError(error));
    const wasOpen = this.state === 'open';
    this.state = 'stopping';
    await this.rebalance.releaseAll().catch(report);
    if (wasOpen) await this.tools.store.close?.().catch(report);
    this.sendBack.log.flush();
    await heartbeats.leave();
    clearInterval(this.#timer);
    instance.unregisterConsumer(this.#answers);
    await Promise.resolve(this.#face.close()).catch(report);
    this.state = 'stopped';
  }

  queueStatus(): QueueStatus[] {
    const popped = this.pop?.status().map(({ held, ...status }) => status) ?? [];
    return [...popped, ...[...this.rebalance.owned.values()].map((owned) => owned.status())];
  }

  #tick(): void {
    const { health } = this.member;
    try {
      const at = now();
      // First, so that a process which was frozen knows it before it commits.
      this.rebalance.tick(at);
      this.#face.tick(at);
      this.#answers.tick(at);
      this.#checkBrokers();
      if (this.rebalance.started) this.#leftovers.tick(at);
      // A queue that lacks a codec keeps its message waiting, until it is left, paused or moved past it.
      health.clearWhere('codec', () => this.queueStatus().every(({ buffered }) => buffered === 0));
    } catch (error) {
      health.fault('tick', toRocketMQError(error));
    }
  }

  /** While starting, the caller of start() is told of a failure instead. */
  #checkBrokers(): void {
    const { health, heartbeats } = this.member;
    const names = [...(this.rebalance.started ? this.rebalance.brokerNames() : [])];
    const failing = names.filter((name) => heartbeats.failure(name));
    for (const name of failing) health.raiseForBroker(`broker ${name}`, name, heartbeats.failure(name));
    health.clearWhere('broker ', (name) => !failing.includes(name));
  }

  #setAside(queue: ProcessQueue, message: MessageExt, cause: unknown, onSafe: () => void): void {
    this.member.health.fault(message.topic, undecodable(message, queue, cause));
    void this.sendBack.deadLetter(queue, message, 'undecodable', onSafe);
  }
}

function heartbeatData({ config, traits, subscriptions }: Member): ConsumerData | undefined {
  if (subscriptions.assigned) return undefined;
  return {
    groupName: config.consumerGroup,
    consumeType: traits.consumeType,
    messageModel: config.messageModel,
    consumeFromWhere: config.consumeFromWhere,
    unitMode: false,
    subscriptionDataSet: subscriptions.toData(),
  };
}

function storeFor(config: ConsumerConfig, instance: MQClientInstance): ConsumerStore {
  const local = config.offsetStore ?? (config.messageModel === 'BROADCASTING' ? new LocalFileOffsetStore() : undefined);
  return local ? new CheckedOffsetStore(local) : new RemoteBrokerOffsetStore(instance, config.consumerGroup);
}
