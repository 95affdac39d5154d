import type { MQClientInstance } from '../client/mq-client-instance';
import { MQClientManager } from '../client/mq-client-manager';
import { requireState, ServiceState } from '../support/service-state';
import { BATCH_ENTRY_OVERHEAD } from '../protocol/batch';
import type { MessageQueue } from '../protocol/message-queue';
import { InvalidArgumentError, LimitExceededError } from '../support/errors';
import { readOptions } from '../support/options';
import { wallClock } from '../support/time';
import { checkMessage, type Message } from './message';
import type { CheckedMessage, PendingSend, SendResult } from '../sending/pending-send';
import { producerAdvice, type ProducerConfig, type ProducerOptions, producerRules } from './producer-options';
import { Publisher } from '../sending/publisher';
import { queuePickerOf, type SendOptions } from './queue-choice';
import { TraceDispatcher } from '../trace/trace-dispatcher';

interface Running {
  readonly instance: MQClientInstance;
  readonly publisher: Publisher;
  readonly trace: TraceDispatcher | undefined;
}

const SEND_SINGLY = 'Send them one by one: await Promise.all(messages.map((message) => producer.send(message))).';

/** Sends messages. One producer serves any number of topics and of sends at once. */
export class DefaultMQProducer implements AsyncDisposable {
  readonly #config: ProducerConfig;
  #state: ServiceState = ServiceState.CREATE_JUST;
  #running: Running | undefined;
  #stopping: Promise<void> | undefined;

  /** Throws if an option is unknown or wrong. */
  constructor(options: ProducerOptions) {
    this.#config = readOptions('DefaultMQProducer', options, producerRules, producerAdvice);
  }

  /** The group that it sends as. */
  get producerGroup(): string {
    return this.#config.producerGroup;
  }

  /** Whether it is new, running or shut down. */
  get state(): ServiceState {
    return this.#state;
  }

  /** Makes it ready to send. It connects at the first send, so it can start while the cluster is down. */
  // eslint-disable-next-line @typescript-eslint/require-await -- a wrong state rejects, as it does for consumers
  async start(): Promise<void> {
    requireState('start the producer', this.#state, ServiceState.CREATE_JUST);
    const { producerGroup: group, enableTrace, traceTopic, logger } = this.#config;
    const instance = MQClientManager.getInstance().acquire(this.#config);
    const trace = enableTrace ? new TraceDispatcher({ instance, group, traceTopic, logger }) : undefined;

    this.#running = { instance, trace, publisher: new Publisher(instance, this.#config, trace?.sent.bind(trace)) };
    this.#state = ServiceState.RUNNING;
  }

  /** Sends a message, and resolves once a broker has stored it. */
  send(message: Message, options?: SendOptions): Promise<SendResult>;
  /**
   * Sends a batch, which is stored in one queue, in order, whole or not at all. Its messages must share their topic and
   * sharding key, have no delay, and fit `maxMessageSize` together.
   */
  send(messages: readonly Message[], options?: SendOptions): Promise<SendResult[]>;
  send(given: Message | readonly Message[], options?: SendOptions): Promise<unknown> {
    return this.#submit(Array.isArray(given) ? 'BATCH' : 'SINGLE', given, options);
  }

  /** Sends a message without asking for an answer. It resolves once written to the socket, and may still be lost. */
  sendOneway(message: Message, options?: SendOptions): Promise<void> {
    return this.#submit('ONE_WAY', message, options) as Promise<void>;
  }

  /** The queues that take a topic's messages, for the `queue` option of `send`. */
  async fetchPublishMessageQueues(topic: string): Promise<MessageQueue[]> {
    return [...(await this.#require('fetch queues').publisher.topic(topic).fetchQueues())];
  }

  /** Refuses new sends, waits for those already made, and closes its connections. It may be called again. */
  shutdown(): Promise<void> {
    return (this.#stopping ??= this.#stop());
  }

  /** Calls `shutdown`, for `await using`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.shutdown();
  }

  async #stop(): Promise<void> {
    this.#state = ServiceState.SHUTDOWN_ALREADY;
    if (!this.#running) return;
    const { instance, publisher, trace } = this.#running;
    await publisher.close();
    await trace?.close();
    MQClientManager.getInstance().release(instance);
  }

  #require(action: string): Running {
    if (this.#state !== ServiceState.RUNNING) requireState(action, this.#state);
    return this.#running as Running;
  }

  /** Not `async`: a send on the hot path makes only one promise. */
  #submit(kind: PendingSend['kind'], given: Message | readonly Message[], options?: SendOptions): Promise<unknown> {
    return new Promise((resolve, reject) => {
      const { publisher } = this.#require('send');
      const { maxMessageSize } = this.#config;
      const batch = kind === 'BATCH' ? checkBatch(given as readonly Message[], maxMessageSize) : undefined;
      const message = batch ? (given as readonly Message[])[0] : (given as Message);
      const first = batch ? batch[0] : checkMessage(given as Message, maxMessageSize, wallClock());
      if (first)
        publisher.submit({
          kind,
          first,
          batch,
          pickQueue: queuePickerOf(message as Message, options),
          resolve,
          reject,
        });
      else resolve([]);
    });
  }
}

function checkBatch(messages: readonly Message[], maxMessageSize: number): CheckedMessage[] {
  const createdAt = wallClock();
  let bytes = 0;
  return Array.from(messages, (message, index) => {
    const checked = checkMessage(message, maxMessageSize, createdAt);
    const differs = (['topic', 'shardingKey'] as const).find((field) => checked[field] !== messages[0]?.[field]);
    if (differs) {
      const problem = `A batch goes to one queue, but message ${index} has another ${differs} than the first.`;
      throw new InvalidArgumentError(`${problem} ${SEND_SINGLY}`);
    }
    if (checked.delay) {
      throw new InvalidArgumentError(`Brokers cannot delay a batch, but message ${index} has a delay. ${SEND_SINGLY}`);
    }
    bytes += BATCH_ENTRY_OVERHEAD + checked.body.length + Buffer.byteLength(checked.properties);
    if (bytes > maxMessageSize) {
      const problem = `A batch exceeds maxMessageSize, ${maxMessageSize} bytes, at message ${index}.`;
      throw new LimitExceededError(`${problem} ${SEND_SINGLY}`);
    }
    return checked;
  });
}
