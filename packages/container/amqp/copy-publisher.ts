import type { ChannelModel, ConfirmChannel, Options } from 'amqplib';
import { messageOf } from '../../support/errors';
import { onSpareChannel, queueExists } from './dial';
import { defaultDeliveryLimit } from './redelivery';

/** A channel that publishes to one queue. Once it has a `failure`, its confirmations are ignored. */
interface Route {
  readonly channel: ConfirmChannel;
  failure?: Error;
}

/**
 * Publishes confirmed copies to queues, which it creates when they are missing. It dials its own connection when first
 * needed: RabbitMQ stops reading a publisher's connection while it is short of memory or disk, acknowledgements included.
 */
export class CopyPublisher {
  readonly #dial: () => Promise<ChannelModel>;
  readonly #onBlocked: (reason: string) => void;
  readonly #routes = new Map<string, Promise<Route>>();
  #model: Promise<ChannelModel> | undefined;

  constructor(dial: () => Promise<ChannelModel>, onBlocked: (reason: string) => void) {
    this.#dial = dial;
    this.#onBlocked = onBlocked;
  }

  /** Resolves once the broker has confirmed that `queue` holds the copy. */
  async publish(queue: string, content: Buffer, options: Options.Publish): Promise<void> {
    const opening = this.#routes.get(queue) ?? this.#openRoute(queue);
    this.#routes.set(queue, opening);
    let route: Route | undefined;
    let refusal;
    try {
      const { channel } = (route = await opening);
      refusal = await new Promise((resolve) => {
        channel.sendToQueue(queue, content, { ...options, persistent: true, mandatory: true }, resolve);
      });
      if (route.failure) throw route.failure;
    } catch (error) {
      if (this.#routes.get(queue) === opening) {
        this.#routes.delete(queue);
        void route?.channel.close().catch(() => undefined);
      }
      throw error;
    }
    // A full queue refuses one copy, and the channel stays good for the others.
    if (refusal) throw new Error(`The broker did not confirm the copy: ${messageOf(refusal)}`);
  }

  /** It never rejects. */
  async close(): Promise<void> {
    await this.#model?.then((model) => model.close()).catch(() => undefined);
  }

  async #openRoute(queue: string): Promise<Route> {
    const connecting = (this.#model ??= this.#connect());
    try {
      const model = await connecting;
      if (!(await queueExists(await model.createChannel(), queue))) {
        // Replicated like the queue it stands in for, and without a limit, so that looking at it discards nothing.
        const noLimit = defaultDeliveryLimit(model) === Infinity ? {} : { 'x-delivery-limit': -1 };
        const options = { durable: true, arguments: { 'x-queue-type': 'quorum', ...noLimit } };
        await onSpareChannel(await model.createChannel(), (channel) => channel.assertQueue(queue, options));
      }
      const route: Route = { channel: await model.createConfirmChannel() };
      route.channel.on('error', (error: Error) => (route.failure = error));
      // The broker returns a copy that no queue took, and then confirms it all the same.
      route.channel.on('return', () => (route.failure = new Error('The queue was deleted.')));
      return route;
    } catch (error) {
      // A close that is read together with the handshake's end is announced before anyone can listen. This shows it.
      if ((error as Error).name === 'IllegalOperationError' && this.#model === connecting) this.#forgetConnection();
      throw error;
    }
  }

  async #connect(): Promise<ChannelModel> {
    try {
      const model = await this.#dial();
      model.on('blocked', this.#onBlocked);
      model.on('close', this.#forgetConnection);
      return model;
    } catch (error) {
      this.#forgetConnection();
      throw error;
    }
  }

  readonly #forgetConnection = (): void => {
    this.#model = undefined;
    this.#routes.clear();
  };
}
