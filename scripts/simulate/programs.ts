import { EventEmitter } from 'node:events';
import type {
  ConsumerOptions,
  DefaultLitePullConsumer,
  DefaultMQPushConsumer,
  MessageExt,
  PushConsumerOptions,
} from '../../packages';
import type { Member } from '../../packages/consumer/group/member';
import type { Feed } from '../../packages/dispatch/feed';
import { queueKey } from '../../packages/protocol/message-queue';
import { sentNameOf } from './history';
import type { Library } from './machine/build';
import { type Group, orderingKeyOf, pops } from './world';

type CreateFace = (this: Pick<DefaultMQPushConsumer, 'status'>, member: Member, sendBack: unknown) => unknown;

/** What a program is given by its process. */
export interface ProgramContext {
  readonly library: Library;
  readonly group: Group;
  readonly options: ConsumerOptions;
  /** The user's work on some messages. It throws when it fails. */
  readonly work: (messages: readonly MessageExt[], signal?: AbortSignal) => Promise<void>;
  /** Called with the consumer, before that starts. */
  readonly watch: (consumer: DefaultMQPushConsumer | DefaultLitePullConsumer) => void;
  readonly onLeft: (queueKey: string) => void;
}

/** A user's program, written as the manual says. */
export interface UserProgram {
  start(): Promise<void>;
  stop(): Promise<void>;
}

export function createProgram(context: ProgramContext): UserProgram {
  const { style } = context.group;
  if (style === 'push') return push(context);
  return style === 'container' ? container(context) : litePull(context);
}

function pushOptions({ byKey, orderly, maxReconsumeTimes, orderlyLeaseMs }: Group): Partial<PushConsumerOptions> {
  const keys = byKey && { orderingKey: (message: MessageExt) => orderingKeyOf(sentNameOf(message)) };
  return { ...keys, consumeOrderly: orderly, maxReconsumeTimes, orderlyLeaseMs };
}

/** No event says that a retry queue is being left, but its `stopping` signal does. */
function queueWatcher({ onLeft }: ProgramContext): (key: string, stopping: AbortSignal) => void {
  const watched = new WeakSet<AbortSignal>();
  return (key, stopping) => {
    if (!watched.has(stopping)) stopping.addEventListener('abort', () => onLeft(key));
    watched.add(stopping);
  };
}

function push(context: ProgramContext): UserProgram {
  const { library, group, options, work, watch } = context;
  const consumer = new library.DefaultMQPushConsumer({
    ...options,
    ...pushOptions(group),
    consumeConcurrency: group.concurrency,
    consumeMessageBatchMaxSize: group.batchSize,
    consumeTimeoutMs: group.consumeTimeoutMs,
    ...(pops(group) && { consumeMode: 'POP', invisibleTimeMs: group.invisibleTimeMs }),
  });
  for (const topic of group.topics) consumer.subscribe(topic);
  const watchQueue = queueWatcher(context);
  consumer.registerMessageListener((messages, call) => {
    const { messageQueue, stopping, signal } = call;
    watchQueue(queueKey(messageQueue), stopping);
    if (!pops(group)) return work(messages, signal);
    return work(messages, signal).catch(() => messages.forEach((message) => call.retry(message, { delayMs: 1000 })));
  });
  watch(consumer);
  return { start: () => consumer.start({ waitForCluster: true }), stop: () => consumer.shutdown() };
}

function container(context: ProgramContext): UserProgram {
  const { library, group, options, work, watch } = context;
  const { logger, drainTimeoutMs, ...rest } = options;
  let stopped = false;
  // A container keeps its consumer to itself. This process has its own copy of the class, so it can be watched there.
  const prototype = library.DefaultMQPushConsumerImpl.prototype as unknown as { createFace: CreateFace };
  const { createFace } = prototype;
  prototype.createFace = function (member, sendBack) {
    const face = createFace.call(this, member, sendBack);
    if (member.config.consumerGroup !== group.name || stopped) return face;
    const events = new EventEmitter();
    const emit = member.health.emit.bind(member.health);
    member.health.emit = (event, payload) => {
      events.emit(event, payload);
      emit(event, payload);
    };
    watch(Object.assign(events, { status: () => this.status() }) as unknown as DefaultMQPushConsumer);
    return face;
  };
  const source = library.rocketMQSource({ ...rest, ...pushOptions(group), topics: group.topics });
  const watchQueue = queueWatcher(context);
  const open: typeof source.open = (host) => {
    const wake = (feed: Feed<MessageExt>): void => {
      watchQueue(feed.key, feed.stopping);
      host.dispatcher.wake(feed);
    };
    const freeCalls = (): number => host.dispatcher.freeCalls();
    return source.open({ ...host, dispatcher: { wake, freeCalls, abort: (feed) => host.dispatcher.abort(feed) } });
  };
  const running = new library.SimpleMessageListenerContainer({
    source: { ...source, open },
    listener: ({ message, signal }) => work([message], signal),
    concurrentConsumers: group.concurrency,
    shutdownTimeoutMs: drainTimeoutMs,
    // A topic has no route while its brokers are down.
    missingQueuesFatal: false,
    logger,
  });
  return {
    start: () => running.start(),
    stop: () => {
      stopped = true;
      return running.stop();
    },
  };
}

function litePull({ library, group, options, work, watch }: ProgramContext): UserProgram {
  const consumer = new library.DefaultLitePullConsumer({
    ...options,
    autoCommit: group.style === 'poll',
    enableStreamRequestType: !group.sharesConnections,
  });
  const stopping = new AbortController();
  const pollLoop = async (): Promise<void> => {
    while (!stopping.signal.aborted) {
      const messages = await consumer.poll({ signal: stopping.signal }).catch((error: unknown) => {
        if (error !== stopping.signal.reason) throw error;
        return [];
      });
      if (messages.length > 0) await work(messages);
      if (group.style === 'pool') for (const message of messages) consumer.ack(message);
    }
    // A commit that fails leaves the last poll to come again, which the checks then judge.
    if (group.style === 'poll') await consumer.commit().catch(() => undefined);
  };
  const iterate = async (): Promise<void> => {
    for await (const message of consumer) {
      await work([message]);
      consumer.ack(message);
    }
  };
  let loops: Promise<unknown> | undefined;
  for (const topic of group.topics) consumer.subscribe(topic);
  watch(consumer);
  return {
    start: async () => {
      await consumer.start({ waitForCluster: true });
      if (stopping.signal.aborted) return;
      const loop = group.style === 'iterate' ? iterate : pollLoop;
      loops = Promise.all(Array.from({ length: group.style === 'pool' ? 3 : 1 }, loop));
    },
    stop: async () => {
      stopping.abort();
      if (group.style === 'poll') await loops;
      await consumer.shutdown();
    },
  };
}
