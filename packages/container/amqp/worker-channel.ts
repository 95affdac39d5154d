import { clearTimeout, setImmediate, setTimeout } from '../../remoting/timers';
import type { Channel, ConsumeMessage } from 'amqplib';
import { ConnectionError, messageOf, quote } from '../../remoting/errors';
import { optional, refuse } from '../../remoting/options';
import type { Feed } from '../inbox';
import type { Settlement, SourceHost } from '../source';
import { AckLedger } from './ack-ledger';
import { type AmqpConfig, type AmqpMessage, shortString } from './options';

/**
 * One worker's channel and its consumers. A delivery tag means nothing on any other channel,
 * so each delivery is tied to this object, and is never settled once the channel has closed.
 */
export class WorkerChannel {
  readonly #channel: Channel;
  readonly #config: AmqpConfig;
  readonly #host: SourceHost<AmqpMessage>;
  readonly #feed: Feed<AmqpMessage>;
  readonly #ledger = new AckLedger();
  /** Consumer tags by queue. A tag is undefined until the broker has answered. */
  readonly #consumers = new Map<string, string | undefined>();
  readonly #requeueTimers = new Set<NodeJS.Timeout>();
  #flushQueued = false;
  #retired = false;

  constructor(channel: Channel, config: AmqpConfig, host: SourceHost<AmqpMessage>, onClose: () => void) {
    this.#channel = channel;
    this.#config = config;
    this.#host = host;
    this.#feed = host.openFeed();
    channel.on('error', (cause: unknown) => {
      host.interrupted(new ConnectionError(`RabbitMQ closed a channel: ${quote(messageOf(cause), 400)}`, { cause }));
    });
    channel.on('close', () => {
      this.#letGo();
      onClose();
    });
  }

  get consuming(): boolean {
    return this.#consumers.size > 0;
  }

  consumes(queue: string): boolean {
    return this.#consumers.has(queue);
  }

  async consume(queue: string): Promise<void> {
    const { queues } = this.#config;
    const { prefetchCount, batchSize } = this.#host;
    const options = { consumerTag: this.#tagFor(queue) };
    // RabbitMQ counts prefetch for each consumer, and quorum queues refuse a count for the whole channel.
    await this.#channel.prefetch(Math.max(batchSize, Math.floor(prefetchCount / queues.length)));
    this.#consumers.set(queue, undefined);
    try {
      const { consumerTag } = await this.#channel.consume(queue, (message) => this.#receive(queue, message), options);
      if (this.consumes(queue)) this.#consumers.set(queue, consumerTag);
    } catch (error) {
      this.#consumers.delete(queue);
      throw error;
    }
  }

  /** Asks the broker to send no more. It never rejects: a channel that has closed has no consumers either. */
  async cancel(): Promise<void> {
    const tags = [...this.#consumers.values()].filter((tag) => tag !== undefined);
    this.#consumers.clear();
    await Promise.allSettled(tags.map((tag) => this.#channel.cancel(tag)));
  }

  /** Closes the channel once all that it has prefetched is settled, so that shrinking repeats nothing. */
  async retire(): Promise<void> {
    await this.cancel();
    this.#retired = true;
    this.#flushSoon();
  }

  /** Sends the acknowledgements that are due and closes the channel, which requeues the rest. It never rejects. */
  async close(): Promise<void> {
    this.#sendAcks();
    this.#letGo();
    await this.#channel.close().catch(() => undefined);
  }

  /** Checked here, because a tag that amqplib cannot encode jams the channel, and a repeated one ends the connection. */
  #tagFor(queue: string): string | undefined {
    const tag = optional(shortString)(this.#config.consumerTagStrategy?.(queue), 'A consumer tag');
    const taken = tag !== undefined && [...this.#consumers.values()].includes(tag);
    return taken ? refuse('A consumer tag', 'different for each queue', tag) : tag;
  }

  #receive(queue: string, message: ConsumeMessage | null): void {
    if (message === null) {
      this.#consumers.delete(queue);
      this.#host.interrupted(new ConnectionError(`RabbitMQ cancelled the consumer of ${quote(queue)}.`));
      return;
    }
    const { content, fields, properties } = message;
    this.#ledger.delivered(fields.deliveryTag);
    this.#feed.push({ messages: [{ queue, content, fields, properties }], settle: this.#settle });
  }

  readonly #settle = (message: AmqpMessage, settlement: Settlement): void => {
    if (settlement === 'ack') {
      this.#ledger.acknowledged(message.fields.deliveryTag);
      this.#flushSoon();
    } else if (settlement === 'requeue' && message.fields.redelivered) {
      // RabbitMQ hands a requeued message straight back, so one that keeps failing would spin.
      const timer = setTimeout(() => {
        this.#requeueTimers.delete(timer);
        this.#refuse(message, true);
      }, this.#config.requeueDelayMs);
      this.#requeueTimers.add(timer);
    } else this.#refuse(message, settlement === 'requeue');
  };

  #refuse(message: AmqpMessage, requeue: boolean): void {
    this.#send(() => this.#channel.nack(message, false, requeue));
    this.#ledger.refused(message.fields.deliveryTag);
    this.#flushSoon();
  }

  /** amqplib writes once per turn of the event loop anyway, so gathering a turn's acknowledgements costs no time. */
  #flushSoon(): void {
    if (this.#flushQueued) return;
    this.#flushQueued = true;
    setImmediate(() => {
      this.#flushQueued = false;
      this.#sendAcks();
      if (this.#retired && this.#ledger.clear) void this.close();
    });
  }

  #sendAcks(): void {
    this.#ledger.flush((deliveryTag, multiple) => {
      this.#send(() => this.#channel.ack({ fields: { deliveryTag } } as ConsumeMessage, multiple));
    });
  }

  #send(frame: () => void): void {
    try {
      frame();
    } catch {
      // amqplib throws once a channel is closing. The broker then requeues whatever it had not heard about.
    }
  }

  #letGo(): void {
    this.#consumers.clear();
    for (const timer of this.#requeueTimers) clearTimeout(timer);
    this.#feed.lose();
  }
}
