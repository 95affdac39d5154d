import { MQClientManager } from '../client/mq-client-manager';
import type { MessageExt } from '../protocol/message-ext';
import type { MessageQueue } from '../protocol/message-queue';
import type { PendingSend, SendResult } from '../sending/pending-send';
import { Publisher } from '../sending/publisher';
import { IllegalStateError, InvalidArgumentError } from '../support/errors';
import { abortSignal, callback, optional, readOptions } from '../support/options';
import { requireState, ServiceState } from '../support/service-state';
import { within } from '../support/time';
import { TraceDispatcher } from '../trace/trace-dispatcher';
import type { AroundSend } from './around-send';
import type { Message } from './message';
import { ProducerCore } from './producer-core';
import { producerAdvice, type ProducerConfig, type ProducerOptions, producerRules } from './producer-options';
import { readSendOptions, type SendOptions } from './queue-choice';
import { recall } from './recall';
import { type ReplyMessage, sendReply } from './reply';
import { Requests } from './requests';
import { NO_COUNTS, type ProducerStatus } from './status';
import type { TransactionResult, TransactionWork } from './transaction-outcome';
import { Transactions } from './transactions';

/** How long a shutdown waits for the user's own code and for replies. */
const DRAIN_TIMEOUT_MS = 20_000;

interface Running {
  readonly core: ProducerCore;
  readonly trace: TraceDispatcher | undefined;
  readonly transactions: Transactions | undefined;
  /** Made by the first request. */
  requests: Requests | undefined;
}

/** Sends messages. One producer serves any number of topics and of sends at once. */
export class DefaultMQProducer implements AsyncDisposable {
  readonly #config: ProducerConfig;
  /** The user's `aroundSend` comes first, and runs outside the others. */
  readonly #wrappers: AroundSend[];
  #state: ServiceState = ServiceState.CREATE_JUST;
  #running: Running | undefined;
  #stopping: Promise<void> | undefined;

  /** Throws if an option is unknown or wrong. */
  constructor(options: ProducerOptions) {
    this.#config = readOptions('DefaultMQProducer', options, producerRules, producerAdvice);
    this.#wrappers = this.#config.aroundSend ? [this.#config.aroundSend] : [];
  }

  /** The group that it sends as. */
  get producerGroup(): string {
    return this.#config.producerGroup;
  }

  /** Whether it is new, running or shut down. */
  get state(): ServiceState {
    return this.#state;
  }

  /** @internal */
  get namespace(): string | undefined {
    return this.#config.namespace ?? this.#config.namespaceV2;
  }

  /** @internal */
  addAroundSend(aroundSend: AroundSend): void {
    this.#wrappers.push(aroundSend);
  }

  /** Makes it ready to send. It waits for no connection, so it can start while the cluster is down. */
  // eslint-disable-next-line @typescript-eslint/require-await -- a wrong state rejects, as it does for consumers
  async start(): Promise<void> {
    requireState('start the producer', this.#state, ServiceState.CREATE_JUST);
    const { producerGroup: group, enableTrace, traceTopic, logger, checkTransaction } = this.#config;
    const instance = MQClientManager.getInstance().acquire(this.#config);
    const trace = enableTrace ? new TraceDispatcher({ instance, group, traceTopic, logger }) : undefined;
    const publisher = new Publisher(instance, this.#config, trace?.sent.bind(trace));
    const core = new ProducerCore(this.#config, instance, publisher, this.#wrappers);
    const transactions = checkTransaction && new Transactions(core, checkTransaction);
    this.#running = { core, trace, transactions, requests: undefined };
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

  /**
   * Stores a message that consumers cannot see yet, runs `work`, and has the message delivered if that commits. If `work`
   * throws, this rejects with its error, and `checkTransaction` decides. The options apply to the storing only.
   */
  async sendInTransaction(message: Message, work: TransactionWork, options?: SendOptions): Promise<TransactionResult> {
    const { core, transactions } = this.#require('send');
    if (!transactions) {
      const why = 'A broker calls it when the outcome is lost, as in a crash.';
      throw new IllegalStateError(`sendInTransaction needs the producer's checkTransaction option. ${why}`);
    }
    requireSingle('sendInTransaction', message);
    callback()(work, "The transaction's work");
    return core.track(transactions.run(message, work, readSendOptions('sendInTransaction', options)));
  }

  /** Sends a message, and resolves with a consumer's reply. Rejects with NO_REPLY after `timeoutMs`, by default 3 s. */
  async request(message: Message, options?: SendOptions): Promise<MessageExt> {
    const running = this.#require('request');
    requireSingle('request', message);
    const checked = readSendOptions('request', options);
    running.requests ??= new Requests(running.core);
    return running.core.track(running.requests.request(message, checked));
  }

  /** Answers a message that was sent by `request`. Resolves to false if the requester is no longer connected. */
  async reply(request: MessageExt, message: ReplyMessage): Promise<boolean> {
    const { core } = this.#require('reply');
    return core.track(sendReply(core, request, message));
  }

  /** Cancels a timed message, by the `recallHandle` of its result. Brokers need `recallMessageEnable=true`. */
  async recall(recallHandle: string | undefined): Promise<void> {
    const { core } = this.#require('recall');
    await core.track(recall(core, recallHandle));
  }

  /** Resolves when less than half of `maxPendingMessages` and `maxPendingBytes` is in use. Await it before each send. */
  async waitForRoom(options: { readonly signal?: AbortSignal | undefined } = {}): Promise<void> {
    const { signal } = readOptions('waitForRoom', options, { signal: optional(abortSignal) });
    await this.#require('wait for room').core.publisher.pending.waitForRoom(signal);
  }

  /** Its counters and problems now. */
  status(): ProducerStatus {
    const { core, transactions, requests } = this.#running ?? {};
    return {
      state: this.#state,
      producerGroup: this.producerGroup,
      clientId: core?.instance.clientId ?? null,
      counters: { ...NO_COUNTS, ...core?.publisher.counters, ...transactions?.counters, ...requests?.counters },
      pendingMessages: core?.publisher.pending.messages ?? 0,
      pendingBytes: core?.publisher.pending.bytes ?? 0,
      pendingRequests: requests?.pending ?? 0,
      problems: core && this.#state === ServiceState.RUNNING ? core.publisher.listProblems() : [],
    };
  }

  /** The queues that take a topic's messages, for the `queue` option of `send`. */
  async fetchPublishMessageQueues(topic: string): Promise<MessageQueue[]> {
    return [...(await this.#require('fetch queues').core.publisher.topic(topic).fetchQueues())];
  }

  /** Refuses new calls, waits for those already made, and closes its connections. It may be called again. */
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
    const { core, trace, transactions, requests } = this.#running;
    if (!(await within(DRAIN_TIMEOUT_MS, core.callsEnded()))) {
      const message = `Transactions or requests were still running ${DRAIN_TIMEOUT_MS} ms into a shutdown, and are left.`;
      core.warn('drain', { code: 'DRAIN_TIMEOUT' }, message);
    }
    await core.publisher.close();
    await Promise.all([trace?.close(), transactions?.close(), requests?.close()]);
    MQClientManager.getInstance().release(core.instance);
  }

  #require(action: string): Running {
    if (this.#state !== ServiceState.RUNNING) requireState(action, this.#state);
    return this.#running as Running;
  }

  /** Not `async`: a send on the hot path makes only one promise. */
  #submit(kind: PendingSend['kind'], given: Message | readonly Message[], options?: SendOptions): Promise<unknown> {
    return new Promise((resolve, reject) => {
      const { core } = this.#require('send');
      const method = kind === 'ONE_WAY' ? 'sendOneway' : 'send';
      const messages = kind === 'BATCH' ? (given as readonly Message[]) : [given as Message];
      const checked = readSendOptions(method, options);
      if (this.#wrappers.length > 0) {
        const send = (final: readonly Message[]): Promise<unknown> =>
          new Promise((stored, failed) => core.submit(kind, final, checked, stored, failed));
        resolve(core.track(core.wrap(method, messages, send)));
      } else {
        core.submit(kind, messages, checked, resolve, reject);
      }
    });
  }
}

function requireSingle(method: string, message: unknown): void {
  if (Array.isArray(message)) throw new InvalidArgumentError(`${method} takes one message, not a batch.`);
}
