import type { EventEmitter } from 'node:events';
import { Heartbeats } from '../client/heartbeats';
import type { MQClientInstance } from '../client/mq-client-instance';
import type { ConsumerData } from '../protocol/bodies';
import { messageOf, quote, RocketMQError } from '../support/errors';
import type { ConsumerConfig } from './consumer-options';
import type { ConsumerParts } from './consumer-parts';
import type { ConsumerEvents } from './events';
import type { FilterHooks } from './filter-hooks';
import { Health } from './health';
import { CheckedOffsetStore } from './offsets/checked-offset-store';
import { LocalFileOffsetStore } from './offsets/local-file-offset-store';
import type { OffsetStore } from './offsets/offset-store';
import { QueueProbe } from './offsets/queue-probe';
import { RemoteBrokerOffsetStore } from './offsets/remote-broker-offset-store';
import { StartOffsets } from './offsets/start-offsets';
import { Budget } from './pull/budget';
import type { ProcessQueueHost } from './pull/process-queue';
import { PullAPIWrapper } from './pull/pull-api-wrapper';
import type { QueueReader } from './queue-reader';
import { SendBack } from './send-back';

/** What a kind of consumer is given to build its reader from. */
export interface Wiring<Config> {
  readonly config: Config;
  readonly instance: MQClientInstance;
  readonly health: Health;
  readonly sendBack: SendBack;
}

/** What a consumer has before it is wired. */
interface Plan<Config> extends Pick<ConsumerParts, 'traits' | 'instance' | 'subscriptions' | 'pauses' | 'closing'> {
  readonly config: Config;
  readonly emitter: EventEmitter<ConsumerEvents>;
  readonly filters: FilterHooks;
  readonly createReader: (wiring: Wiring<Config>) => QueueReader;
}

/** Builds the parts that push and lite pull share, around the reader of either. */
export function wireParts<Config extends ConsumerConfig>(plan: Plan<Config>): ConsumerParts {
  const { emitter, filters, createReader, ...given } = plan;
  const { config, traits, instance, subscriptions, closing } = given;
  const health = new Health(emitter, config.logger, config.consumerGroup);
  const heartbeats = new Heartbeats({ instance, consumerGroup: config.consumerGroup, data: () => heartbeatData(plan) });
  const sendBack = new SendBack(instance, config.consumerGroup, health);
  const reader = createReader({ config, instance, health, sendBack });
  const host: ProcessQueueHost = {
    budget: new Budget(config.maxBufferedBytes),
    maxMessageBytes: config.maxMessageBytes,
    maxSpan: traits.maxSpan,
    wants: (message) => filters.pass(message, health),
    onReady: (queue) => reader.wake(queue),
    onCodecFailure: (error) => health.raise('codec', '', error),
    onUndecodable: (queue, message, cause, onSafe) => {
      const text = `Message ${quote(message.msgId)} at offset ${message.queueOffset} of ${queue.key} cannot be inflated, and goes to the dead-letter topic. ${messageOf(cause)}`;
      health.fault(message.topic, new RocketMQError('MESSAGE_UNDECODABLE', text, { cause }));
      void sendBack.deadLetter(queue, message, 'undecodable', onSafe);
    },
  };
  const puller = new PullAPIWrapper({
    instance,
    heartbeats,
    config,
    subscriptions,
    budget: host.budget,
    pullSize: traits.pullSize,
    isLitePull: traits.consumeType === 'CONSUME_ACTIVELY',
  });
  puller.expect(1, traits.takeSize);
  const store = storeFor(config, instance);
  const startOffsets = new StartOffsets(instance, heartbeats, config, store, health, closing);
  const probe = new QueueProbe(instance.queues, config.consumerGroup);
  return { ...given, heartbeats, health, sendBack, reader, host, puller, store, startOffsets, probe };
}

function heartbeatData({
  config,
  traits,
  subscriptions,
}: Pick<ConsumerParts, 'config' | 'traits' | 'subscriptions'>): ConsumerData | undefined {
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

function storeFor(config: ConsumerConfig, instance: MQClientInstance): OffsetStore {
  const local = config.offsetStore ?? (config.messageModel === 'BROADCASTING' ? new LocalFileOffsetStore() : undefined);
  return local ? new CheckedOffsetStore(local) : new RemoteBrokerOffsetStore(instance, config.consumerGroup);
}
