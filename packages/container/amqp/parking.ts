import type { ChannelModel, Options } from 'amqplib';
import { messageOf, quote, RocketMQError } from '../../support/errors';
import { within } from '../../support/time';
import type { SourceHost } from '../source';
import { CopyPublisher } from './copy-publisher';
import { type AmqpMessage, parkedQueueOf } from './options';
import { ACQUIRED_COUNT, DELIVERY_COUNT, isNearLimit } from './redelivery';

const REASONS = {
  'delivery-limit': 'it has nearly used up its delivery limit',
  unconvertible: 'the converter could not read it',
};

/** Why a message is parked. Its copy has this in the header `x-parked-reason`. */
export type ParkingReason = keyof typeof REASONS;

/** How long other messages wait for a message near its limit to be copied. */
const MAX_HOLD_BACK_MS = 5000;

/** The properties of a copy. Those that would have it expire, be refused or be sent elsewhere become plain headers. */
function copyOptionsOf({ fields, properties }: AmqpMessage, reason: ParkingReason): Options.Publish {
  const { expiration, userId, headers, ...kept } = properties as Omit<Options.Publish, 'headers'> & {
    headers?: object;
  };
  const {
    CC,
    [DELIVERY_COUNT]: _count,
    [ACQUIRED_COUNT]: _acquired,
    ...own
  } = { ...headers } as Record<string, unknown>;
  return {
    ...kept,
    headers: {
      ...own,
      'x-parked-reason': reason,
      'x-parked-exchange': fields.exchange,
      'x-parked-routing-key': fields.routingKey,
      'x-parked-expiration': expiration,
      'x-parked-user-id': userId,
      'x-parked-cc': CC,
    },
  };
}

/** Copies messages that the broker might discard to `<queue>.parked`. */
export class Parking {
  readonly #publisher: CopyPublisher;
  readonly #deliveryLimit: number;
  readonly #host: SourceHost<AmqpMessage>;
  readonly #ended: AbortSignal;
  #holdBack: Promise<unknown> | undefined;
  #lastFailure: string | undefined;

  /** @param ended aborts when the connection that the messages came from has ended */
  constructor(
    dial: () => Promise<ChannelModel>,
    deliveryLimit: number,
    host: SourceHost<AmqpMessage>,
    ended: AbortSignal,
  ) {
    this.#publisher = new CopyPublisher(dial, (reason) => {
      this.#reportFailure(`Messages wait to be parked, because RabbitMQ blocks publishers: ${quote(reason)}.`);
    });
    this.#deliveryLimit = deliveryLimit;
    this.#host = host;
    this.#ended = ended;
  }

  /**
   * What a message that arrives now should wait for. A listener that kills the process would otherwise cut short
   * the copying of those near their limit, again and again until the broker discards them.
   */
  get holdBack(): Promise<unknown> | undefined {
    return this.#holdBack;
  }

  /** Whether a message must not go back to its queue any more. */
  isDue(message: AmqpMessage): boolean {
    return isNearLimit(message, this.#deliveryLimit);
  }

  /** True once the broker has confirmed the copy. A failure is reported here, and gives false. */
  copy(message: AmqpMessage, reason: ParkingReason): Promise<boolean> {
    const copying = this.#copy(message, reason);
    if (reason === 'delivery-limit') {
      const holdBack = Promise.all([this.#holdBack, within(MAX_HOLD_BACK_MS, copying)]).then(() => {
        if (this.#holdBack === holdBack) this.#holdBack = undefined;
      });
      this.#holdBack = holdBack;
    }
    return copying;
  }

  /** It never rejects. */
  close(): Promise<void> {
    return this.#publisher.close();
  }

  async #copy(message: AmqpMessage, reason: ParkingReason): Promise<boolean> {
    const { queue, content } = message;
    const target = parkedQueueOf(queue);
    try {
      await this.#publisher.publish(target, content, copyOptionsOf(message, reason));
    } catch (cause) {
      this.#reportFailure(
        `Cannot park a message in ${quote(target)}, so it is kept: ${quote(messageOf(cause), 400)}. ` +
          `If ${quote(queue)} has a dead-letter exchange, you can set parking: false.`,
        cause,
      );
      return false;
    }
    this.#lastFailure = undefined;
    const parked = new RocketMQError('MESSAGE_PARKED', `A message was parked in ${quote(target)}: ${REASONS[reason]}.`);
    this.#host.logger.warn({ code: parked.code, messageId: message.properties.messageId as unknown }, parked.message);
    this.#host.noticed(parked);
    return true;
  }

  /** One cause is reported once, however many messages it keeps waiting. */
  #reportFailure(problem: string, cause?: unknown): void {
    if (this.#ended.aborted || problem === this.#lastFailure) return;
    this.#lastFailure = problem;
    const error = new RocketMQError('PARKING_FAILED', problem, { cause, retriable: true });
    this.#host.logger.error({ code: error.code }, problem);
    this.#host.noticed(error);
  }
}
