import type { Channel, ChannelModel } from 'amqplib';
import { ConnectionError, messageOf, quote } from '../../support/errors';
import { unlessAborted, within } from '../../support/time';
import type { SourceHost } from '../source';
import { ConsumerChannel } from './consumer-channel';
import { dial, onSpareChannel, queueExists } from './dial';
import type { AmqpConfig, AmqpMessage } from './options';
import { Parking } from './parking';
import { defaultDeliveryLimit } from './redelivery';
import type { AmqpNode } from './url';

/** How long a silent broker may hold up `stop()` after the listeners are done. */
const CLOSE_TIMEOUT_MS = 3000;

/** One connection to RabbitMQ, and the consumers' channel on it. Once it has ended, it is never used again. */
export class AmqpConnection {
  /** The node's `host:port`, which is all of the URL that may be shown. */
  readonly address: string;
  readonly #node: AmqpNode;
  readonly #config: AmqpConfig;
  readonly #host: SourceHost<AmqpMessage>;
  /** Destroys the socket, and that of the parking. */
  readonly #socket = new AbortController();
  #channel: ConsumerChannel | undefined;
  #model: ChannelModel | undefined;
  #parking: Parking | undefined;
  #closing = false;

  constructor(node: AmqpNode, config: AmqpConfig, host: SourceHost<AmqpMessage>) {
    this.address = node.address;
    this.#node = node;
    this.#config = config;
    this.#host = host;
  }

  get open(): boolean {
    return this.#model !== undefined && !this.#socket.signal.aborted;
  }

  get consuming(): boolean {
    return this.#channel?.consuming ?? false;
  }

  /** Opens the connection if need be, gives each queue `workers` consumers, and gives the missing queues. */
  async consume(workers: number): Promise<string[]> {
    const model = (this.#model ??= await this.#dial());
    // A call in `declare`, or closing a channel in amqplib before 2.4.3, may never settle once the connection is lost.
    return unlessAborted(this.#fill(model, workers), this.#socket.signal);
  }

  async close(drained: Promise<void>): Promise<void> {
    this.#closing = true;
    const cancelled = this.#channel?.cancel();
    await drained;
    if (this.open) await within(CLOSE_TIMEOUT_MS, this.#closeGracefully(cancelled));
    this.#socket.abort();
  }

  async #fill(model: ChannelModel, workers: number): Promise<string[]> {
    if (this.#channel?.open) await this.#closeIfTimedOut(model, this.#channel);
    await this.#channel?.cancel(workers);
    const lacking = this.#config.queues.filter((queue) => (this.#channel?.consumerCount(queue) ?? 0) < workers);
    if (lacking.length === 0) return [];
    const missing = await this.#findMissing(model, lacking);
    const channel = this.#channel?.open ? this.#channel : await this.#openChannel(model);
    this.#channel = channel;
    for (const queue of lacking.filter((name) => !missing.includes(name))) {
      for (let count = channel.consumerCount(queue); count < workers && !this.#closing; count++) {
        await channel.addConsumer(queue);
      }
    }
    return missing;
  }

  /**
   * RabbitMQ 4.3 answers a consumer timeout by cancelling the consumer and taking its deliveries back, where earlier
   * releases close the channel. Closing it here aborts the work on them. A deleted queue takes nothing back.
   */
  async #closeIfTimedOut(model: ChannelModel, channel: ConsumerChannel): Promise<void> {
    for (const queue of channel.cancelledByBroker) {
      if (await queueExists(await this.#createChannel(model), queue)) await channel.close();
      channel.cancelledByBroker.delete(queue);
    }
  }

  /** The channel closes first: its answer is the proof that the broker has read the last acknowledgements. */
  async #closeGracefully(cancelled: Promise<void> | undefined): Promise<void> {
    // Closing counts as a delivery of each prefetched message, so those near their limit are parked first.
    await cancelled;
    await this.#channel?.finishParking();
    await this.#channel?.close();
    await Promise.all([this.#model?.close(), this.#parking?.close()]);
  }

  async #dial(): Promise<ChannelModel> {
    const { socketOptions, parking, deliveryLimit } = this.#config;
    const { signal } = this.#socket;
    const connect = (): Promise<ChannelModel> => dial(this.#node, socketOptions, signal);
    const model = await connect();
    if (parking) this.#parking = new Parking(connect, deliveryLimit ?? defaultDeliveryLimit(model), this.#host, signal);
    model.on('close', (cause: unknown) => {
      this.#socket.abort(cause);
      const reason = quote(messageOf(cause ?? 'closed'), 400);
      this.#host.interrupted(new ConnectionError(`Lost RabbitMQ at ${this.address}: ${reason}`, { cause }));
    });
    return model;
  }

  async #createChannel(model: ChannelModel): Promise<Channel> {
    try {
      return await model.createChannel();
    } catch (error) {
      // A close that is read together with the handshake's end is announced before anyone can listen. This shows it.
      if ((error as Error).name === 'IllegalOperationError') this.#socket.abort(error);
      throw error;
    }
  }

  async #openChannel(model: ChannelModel): Promise<ConsumerChannel> {
    const { prefetchCount, batchSize } = this.#host;
    const opened = await this.#createChannel(model);
    const channel = new ConsumerChannel(opened, this.#config, this.#host, this.#parking);
    // RabbitMQ counts prefetch for each consumer, and quorum queues refuse a count for the whole channel.
    await opened.prefetch(Math.max(batchSize, Math.floor(prefetchCount / this.#config.queues.length)));
    return channel;
  }

  async #findMissing(model: ChannelModel, queues: readonly string[]): Promise<string[]> {
    if (this.#config.declare) await onSpareChannel(await this.#createChannel(model), this.#config.declare);
    const missing = [];
    for (const queue of queues) {
      if (!(await queueExists(await this.#createChannel(model), queue))) missing.push(queue);
    }
    return missing;
  }
}
