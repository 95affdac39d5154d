import { type Channel, type ChannelModel, connect } from 'amqplib';
import { ConnectionError, messageOf, quote } from '../../remoting/errors';
import { unlessAborted, within } from '../../remoting/time';
import type { SourceHost } from '../source';
import type { AmqpConfig, AmqpMessage } from './options';
import { WorkerChannel } from './worker-channel';

/** Reply codes of AMQP 0-9-1. */
export const ReplyCode = { ACCESS_REFUSED: 403, NOT_FOUND: 404, PRECONDITION_FAILED: 406 } as const;

const CONNECT_TIMEOUT_MS = 10_000;
/** How long a silent broker may hold up `stop()` after the listeners are done. */
const CLOSE_TIMEOUT_MS = 3000;

/** The reply code of an error from amqplib. */
export function replyCodeOf(thrown: unknown): unknown {
  return (thrown as { code?: unknown } | undefined)?.code;
}

/** One connection to RabbitMQ, and the workers' channels on it. Once it has ended, it is never used again. */
export class AmqpConnection {
  /** The node's `host:port`, which is all of the URL that may be shown. */
  readonly address: string;
  readonly #url: string;
  readonly #config: AmqpConfig;
  readonly #host: SourceHost<AmqpMessage>;
  /** Destroys the socket. amqplib only half-closes it, which a silent peer would keep open for ever. */
  readonly #socket = new AbortController();
  readonly #active = new Set<WorkerChannel>();
  readonly #retiring = new Set<WorkerChannel>();
  #model: ChannelModel | undefined;
  #closing = false;

  constructor(url: string, config: AmqpConfig, host: SourceHost<AmqpMessage>) {
    this.address = new URL(url).host;
    this.#url = url;
    this.#config = config;
    this.#host = host;
  }

  get open(): boolean {
    return this.#model !== undefined && !this.#socket.signal.aborted;
  }

  get consuming(): boolean {
    return [...this.#active].some((channel) => channel.consuming);
  }

  /** Opens the connection if need be, has `workers` channels consume each queue, and gives the missing queues. */
  async consume(workers: number): Promise<string[]> {
    const model = (this.#model ??= await this.#dial());
    // A call in `declare`, or closing a channel in amqplib before 2.4.3, may never settle once the connection is lost.
    return unlessAborted(this.#fill(model, workers), this.#socket.signal);
  }

  async close(drained: Promise<void>): Promise<void> {
    this.#closing = true;
    for (const channel of this.#active) void channel.cancel();
    await drained;
    if (this.open) await within(CLOSE_TIMEOUT_MS, this.#sayGoodbye());
    this.#socket.abort();
  }

  async #fill(model: ChannelModel, workers: number): Promise<string[]> {
    // One channel is kept free for looking at queues. Workers past the broker's limit share the others.
    const { channelMax } = model.connection as unknown as { channelMax: number };
    const wanted = Math.min(workers, Math.max(1, channelMax - 1));
    for (const channel of [...this.#active].slice(wanted)) {
      this.#active.delete(channel);
      this.#retiring.add(channel);
      void channel.retire();
    }
    const lacking = this.#config.queues.filter(
      (queue) => this.#active.size < wanted || [...this.#active].some((channel) => !channel.consumes(queue)),
    );
    if (lacking.length === 0) return [];
    const missing = await this.#findMissing(model, lacking);
    const opening = Array.from({ length: wanted - this.#active.size }, () => this.#openChannel(model));
    await allEnded(opening);
    await allEnded(
      [...this.#active].map(async (channel) => {
        for (const queue of lacking) {
          if (!this.#closing && !missing.includes(queue) && !channel.consumes(queue)) await channel.consume(queue);
        }
      }),
    );
    return missing;
  }

  /** Channels close first: their answers are the proof that the broker has read the last acknowledgements. */
  async #sayGoodbye(): Promise<void> {
    await Promise.all([...this.#active, ...this.#retiring].map((channel) => channel.close()));
    await this.#model?.close();
  }

  async #dial(): Promise<ChannelModel> {
    const options = { noDelay: true, timeout: CONNECT_TIMEOUT_MS, ...this.#config.socketOptions };
    const model = await connect(this.#url, { ...options, signal: this.#socket.signal } as typeof options);
    // Every error is followed by `close`, which carries it too.
    model.on('error', () => undefined);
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

  async #openChannel(model: ChannelModel): Promise<void> {
    const channel: WorkerChannel = new WorkerChannel(await this.#createChannel(model), this.#config, this.#host, () => {
      this.#active.delete(channel);
      this.#retiring.delete(channel);
    });
    this.#active.add(channel);
  }

  async #findMissing(model: ChannelModel, queues: readonly string[]): Promise<string[]> {
    if (this.#config.declare) await onSpareChannel(await this.#createChannel(model), this.#config.declare);
    const missing = [];
    for (const queue of queues) {
      try {
        await onSpareChannel(await this.#createChannel(model), (channel) => channel.checkQueue(queue));
      } catch (error) {
        if (replyCodeOf(error) !== ReplyCode.NOT_FOUND) throw error;
        missing.push(queue);
      }
    }
    return missing;
  }
}

/** A refused request closes its channel, and would take a worker's deliveries with it. */
async function onSpareChannel(channel: Channel, use: (channel: Channel) => unknown): Promise<void> {
  channel.on('error', () => undefined);
  try {
    await use(channel);
  } finally {
    await channel.close().catch(() => undefined);
  }
}

/** As `Promise.all`, but a failure waits for the rest, so that the next try overlaps nothing. */
async function allEnded(tasks: Promise<void>[]): Promise<void> {
  await Promise.allSettled(tasks);
  await Promise.all(tasks);
}
