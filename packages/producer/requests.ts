import Long from 'long';
import { ResponseCode } from '../protocol/codes';
import { readFields } from '../protocol/fields';
import type { MessageExt } from '../protocol/message-ext';
import { ProducerRequests } from '../protocol/producer-requests';
import { encodeProperties, Property, propertyReader } from '../protocol/properties';
import { encodeRecord } from '../protocol/record';
import type { Command, Payload } from '../remoting/command';
import { cancelSend, type PendingSend } from '../sending/pending-send';
import { IllegalStateError, quote, RocketMQError, toRocketMQError } from '../support/errors';
import { randomHex } from '../support/random';
import { now, within } from '../support/time';
import { watchDeadline } from './deadline';
import type { Message } from './message';
import type { ProducerCore } from './producer-core';
import { decodePushed } from './pushed-message';
import type { SendOptions } from './queue-choice';
import { Registration } from './registration';
import type { RequestCounters } from './status';

const DEFAULT_TIMEOUT_MS = 3000;
/** A broker drops a connection after two minutes of silence. Until then its close may make it forget the reply address. */
const OLD_CONNECTION_MS = 150_000;

const readCorrelationId = propertyReader(Property.CORRELATION_ID);
const readReplyAddress = propertyReader(Property.REPLY_TO_CLIENT);

interface Waiter {
  readonly resolve: (reply: MessageExt) => void;
  readonly reject: (error: unknown) => void;
}

/** Sends a producer's requests, and matches the replies that brokers push to it. */
export class Requests {
  readonly counters: RequestCounters = { answered: 0, timedOut: 0 };
  readonly #core: ProducerCore;
  /**
   * Brokers find a requester by this id, and forget it when any group that has it leaves. So it is this producer's own,
   * and so is the group, which also keeps the transaction checks of the user's group away.
   */
  readonly #replyAddress: string;
  readonly #registration: Registration;
  readonly #unregister: () => void;
  /** By correlation id. */
  readonly #waiting = new Map<string, Waiter>();
  #hasRequestedSinceTick = false;

  constructor(core: ProducerCore) {
    const { instance, config } = core;
    const suffix = `reply-${randomHex(4)}`;
    this.#core = core;
    this.#replyAddress = `${instance.clientId}-${suffix}`;
    this.#registration = new Registration(core, `${config.producerGroup}-${suffix}`, this.#replyAddress);
    this.#registration.onTick = () => this.#renewAfterReconnect();
    const { code } = ProducerRequests.pushReply;
    this.#unregister = instance.brokerRequests.register(code, (request, address) => this.#serve(request, address));
  }

  /** How many requests wait for their reply. */
  get pending(): number {
    return this.#waiting.size;
  }

  async request(given: Message, options: SendOptions): Promise<MessageExt> {
    const core = this.#core;
    const { timeoutMs = DEFAULT_TIMEOUT_MS, signal, queue, selector } = options;
    signal?.throwIfAborted();
    let correlationId = '';
    let send: PendingSend | undefined;
    let isStored = false;
    let hasEnded = false;
    let stopWatching = (): void => undefined;
    this.#hasRequestedSinceTick = true;
    try {
      const reply = await new Promise<MessageExt>((resolve, reject) => {
        const timeOut = (): void => {
          this.counters.timedOut++;
          reject(noReply(given.topic, timeoutMs, isStored));
        };
        stopWatching = watchDeadline({ timeoutMs, signal }, timeOut, reject);
        const sending = core.wrap('request', [given], async ([message = given]) => {
          const checked = core.check(message);
          const { catchingUp } = this.#registration;
          // A broker that is down must not use up the time of a request that the others can serve.
          if (catchingUp) await within(timeoutMs / 2, catchingUp);
          if (core.instance.routes.nameServers.isProxy) throw notThroughProxy();
          if (hasEnded) throw noReply(message.topic, timeoutMs, false);
          this.#waiting.set((correlationId = checked.msgId), { resolve, reject });
          const marks = encodeProperties({
            [Property.CORRELATION_ID]: correlationId,
            [Property.REPLY_TO_CLIENT]: this.#replyAddress,
            [Property.REQUEST_TTL]: String(Math.ceil(timeoutMs)),
          });
          const marked = { ...checked, properties: checked.properties + marks };
          return core.store(message, marked, { queue, selector }, (it) => (send = it));
        });
        sending.then(({ messageQueue }) => {
          isStored = true;
          if (!hasEnded) this.#registration.use(messageQueue.brokerName);
        }, reject);
      });
      this.counters.answered++;
      return reply;
    } catch (error) {
      if (send && !isStored) cancelSend(send, error, { failsFollowers: false });
      throw error;
    } finally {
      hasEnded = true;
      stopWatching();
      this.#waiting.delete(correlationId);
    }
  }

  async close(): Promise<void> {
    this.#unregister();
    const error = new IllegalStateError('The producer was shut down before the reply came.');
    for (const { reject } of this.#waiting.values()) reject(error);
    await this.#registration.close();
  }

  #renewAfterReconnect(): void {
    const isInUse = this.#hasRequestedSinceTick || this.#waiting.size > 0;
    this.#hasRequestedSinceTick = false;
    if (isInUse && now() - this.#registration.lostAt < OLD_CONNECTION_MS) void this.#registration.heartbeats.send();
  }

  /** A late or repeated reply gets a success too, or its sender would try again. */
  #serve(request: Command, address: string): Payload | undefined {
    const properties = request.ext.properties ?? '';
    if (readReplyAddress(properties) !== this.#replyAddress) return undefined;
    const waiter = this.#waiting.get(readCorrelationId(properties) ?? '');
    if (waiter)
      this.#decode(request, address).then(waiter.resolve, (error: unknown) => waiter.reject(toRocketMQError(error)));
    return { code: ResponseCode.SUCCESS };
  }

  async #decode({ ext, body }: Command, address: string): Promise<MessageExt> {
    const { routes, namespace } = this.#core.instance;
    const fields = readFields(ProducerRequests.pushReply.fields, ext);
    const { topic, queueId, flag, sysFlag, bornTimestamp, storeTimestamp, properties = '' } = fields;
    const [bornHost, storeHost] = [toIpAddress(fields.bornHost), toIpAddress(fields.storeHost)];
    const record = encodeRecord({
      topic,
      queueId,
      flag,
      queueOffset: 0,
      commitLogOffset: Long.ZERO,
      sysFlag,
      bornTimestamp,
      bornHost,
      storeTimestamp,
      storeHost,
      reconsumeTimes: 0,
      body,
      properties,
    });
    return decodePushed(record, routes.brokersAt(address)[0] ?? '', namespace);
  }
}

/** Brokers write a host as `ip:port` or as `name/ip:port`, and an IPv6 address may have a `%scope`. */
function toIpAddress(host: string): string {
  return host.slice(host.lastIndexOf('/') + 1).replace(/%[^\]:]*/, '');
}

function noReply(topic: string, timeoutMs: number, isStored: boolean): RocketMQError {
  const why = isStored
    ? 'The request is stored, and may still be handled. Check that a consumer of the topic calls reply.'
    : 'No broker has confirmed the request. See status().problems.';
  const message = `A request to ${quote(topic)} got no reply within ${timeoutMs} ms. ${why}`;
  return new RocketMQError('NO_REPLY', message, { retriable: true });
}

export function notThroughProxy(): RocketMQError {
  return new RocketMQError(
    'NOT_SUPPORTED',
    'The proxy does not pass replies on. Give the name servers as namesrvAddr.',
  );
}
