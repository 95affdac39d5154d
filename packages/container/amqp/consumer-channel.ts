import { clearTimeout, setImmediate, setTimeout } from '../../support/timers';
import type { Channel, ConsumeMessage } from 'amqplib';
import type { Outcome } from '../../dispatch/feed';
import { ListFeed } from '../../dispatch/list-feed';
import { ConnectionError, messageOf, quote } from '../../support/errors';
import { optional } from '../../support/options';
import type { SourceHost } from '../source';
import { AckLedger } from './ack-ledger';
import { type AmqpConfig, type AmqpMessage, shortString } from './options';
import type { Parking, ParkingReason } from './parking';
import { requeueDelayOf } from './redelivery';

/** One worker's consumer of one queue. */
interface Consumer {
  /** Undefined until the broker has answered. */
  tag?: string;
}

/**
 * The channel that all workers' consumers share. RabbitMQ closes a dead connection's channels one by one, and hands each
 * one's messages to the next. With a channel for each worker, one crash would use up many deliveries of a message.
 *
 * A delivery tag means nothing on any other channel, so nothing is settled once this one has closed.
 */
export class ConsumerChannel {
  /** Queues whose consumer the broker has cancelled, until the connection has found out why. */
  readonly cancelledByBroker = new Set<string>();
  readonly #channel: Channel;
  readonly #config: AmqpConfig;
  readonly #host: SourceHost<AmqpMessage>;
  readonly #parking: Parking | undefined;
  readonly #feed: ListFeed<AmqpMessage>;
  readonly #ledger = new AckLedger();
  readonly #consumers = new Map<string, Set<Consumer>>();
  readonly #timers = new Set<NodeJS.Timeout>();
  readonly #beingParked = new Set<Promise<void>>();
  #flushQueued = false;
  #closed = false;

  constructor(channel: Channel, config: AmqpConfig, host: SourceHost<AmqpMessage>, parking: Parking | undefined) {
    this.#channel = channel;
    this.#config = config;
    this.#host = host;
    this.#parking = parking;
    this.#feed = new ListFeed('channel', host.dispatcher, (message, outcome) => this.#settle(message, outcome));
    channel.on('error', (cause: unknown) => {
      host.interrupted(new ConnectionError(`RabbitMQ closed a channel: ${quote(messageOf(cause), 400)}`, { cause }));
    });
    channel.on('close', () => this.#onClosed());
  }

  get open(): boolean {
    return !this.#closed;
  }

  get consuming(): boolean {
    return [...this.#consumers.values()].some(({ size }) => size > 0);
  }

  consumerCount(queue: string): number {
    return this.#consumers.get(queue)?.size ?? 0;
  }

  async addConsumer(queue: string): Promise<void> {
    const options = { consumerTag: this.#tagFor(queue) };
    const consumer: Consumer = {};
    const consumers = this.#consumers.get(queue) ?? new Set();
    this.#consumers.set(queue, consumers.add(consumer));
    const onMessage = (message: ConsumeMessage | null): void => {
      if (message !== null) {
        this.#receive(queue, message);
      } else if (consumers.delete(consumer)) {
        this.cancelledByBroker.add(queue);
        this.#host.interrupted(new ConnectionError(`RabbitMQ cancelled the consumer of ${quote(queue)}.`));
      }
    };
    try {
      consumer.tag = (await this.#channel.consume(queue, onMessage, options)).consumerTag;
    } catch (error) {
      consumers.delete(consumer);
      throw error;
    }
  }

  /** Leaves each queue `keep` consumers. What the others have prefetched can still be settled. It never rejects. */
  async cancel(keep = 0): Promise<void> {
    const cancelling = [];
    for (const consumers of this.#consumers.values()) {
      for (const consumer of [...consumers].slice(keep)) {
        consumers.delete(consumer);
        if (consumer.tag !== undefined) cancelling.push(this.#channel.cancel(consumer.tag));
      }
    }
    await Promise.allSettled(cancelling);
  }

  /** Resolves when no copy is on its way. It never rejects. */
  async finishParking(): Promise<void> {
    for (const task of this.#beingParked) await task;
  }

  /** Sends the acknowledgements that are due and closes the channel, which requeues the rest. It never rejects. */
  async close(): Promise<void> {
    this.#sendAcks();
    this.#onClosed();
    await this.#channel.close().catch(() => undefined);
  }

  /** Checked here, because a tag that amqplib cannot encode jams the channel, and a repeated one ends the connection. */
  #tagFor(queue: string): string | undefined {
    const tag = optional(shortString)(this.#config.consumerTagStrategy?.(queue), 'A consumer tag');
    if (tag === undefined) return undefined;
    const taken = new Set([...this.#consumers.values()].flatMap((consumers) => [...consumers].map((one) => one.tag)));
    let free = tag;
    for (let number = 2; taken.has(free); number++) free = `${tag}#${number}`;
    return shortString(free, 'A consumer tag');
  }

  #receive(queue: string, delivered: ConsumeMessage): void {
    const { content, fields, properties } = delivered;
    const message = { queue, content, fields, properties };
    const parking = this.#parking;
    this.#ledger.delivered(fields.deliveryTag);
    // Decided on arrival, because a crash or a lost channel returns a message without any settlement.
    if (parking?.isDue(message)) this.#park(parking, message, 'delivery-limit');
    else if (parking?.holdBack) void parking.holdBack.then(() => this.#feed.push(message));
    else this.#feed.push(message);
  }

  /** A message is released only as the channel closes, which requeues it. Nothing may be settled after that. */
  #settle(message: AmqpMessage, outcome: Outcome): void {
    const parking = this.#parking;
    if (outcome.kind === 'release') return;
    if (outcome.kind === 'ack') {
      this.#ledger.acknowledged(message.fields.deliveryTag);
      this.#flushSoon();
    } else if (outcome.kind === 'retry' && message.fields.redelivered) {
      // RabbitMQ hands a requeued message straight back, so one that keeps failing would spin.
      this.#after(requeueDelayOf(message, this.#config), () => {
        if (parking?.isDue(message)) this.#park(parking, message, 'delivery-limit');
        else this.#refuse(message, true);
      });
    } else if (outcome.kind === 'deadLetter' && outcome.reason === 'undecodable' && parking) {
      this.#park(parking, message, 'unconvertible');
    } else this.#refuse(message, outcome.kind === 'retry');
  }

  /** Rejects a message once it has a copy, so that a dead-letter exchange still gets it. Without a copy, it stays here. */
  #park(parking: Parking, message: AmqpMessage, reason: ParkingReason): void {
    const task = parking.copy(message, reason).then((copied) => {
      this.#beingParked.delete(task);
      if (copied) this.#refuse(message, false);
      // The listener may yet succeed. If it does not, parking is tried again.
      else if (reason === 'delivery-limit') this.#feed.push(message);
      else this.#after(this.#config.requeueDelayMs, () => this.#park(parking, message, reason));
    });
    this.#beingParked.add(task);
  }

  /** Runs `action` after `ms`, unless the channel has closed by then. */
  #after(ms: number, action: () => void): void {
    if (this.#closed) return;
    const timer = setTimeout(() => {
      this.#timers.delete(timer);
      action();
    }, ms);
    this.#timers.add(timer);
  }

  #refuse(message: AmqpMessage, requeue: boolean): void {
    // Since RabbitMQ 4.3 `basic.nack` is not counted as a failure, so a delivery limit would never be reached.
    this.#send(() => this.#channel.reject(message, requeue));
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

  #onClosed(): void {
    this.#closed = true;
    this.#consumers.clear();
    for (const timer of this.#timers) clearTimeout(timer);
    this.#feed.abort();
  }
}
