import { RequestCode, ResponseCode } from '../protocol/codes';
import { readFields } from '../protocol/fields';
import type { MessageQueue } from '../protocol/message-queue';
import { AUTO_CREATE_TOPIC, type Namespace } from '../protocol/names';
import { Property } from '../protocol/properties';
import { Requests } from '../protocol/requests';
import { wallClock } from '../support/time';
import { subjectOf } from './broker-caller';
import type { OutgoingRequest } from './client-options';
import type { Routes } from './routes';
import type { Transport } from './transport';

/** One message, or one encoded batch, ready for the wire. */
export interface SendRequest {
  readonly producerGroup: string;
  readonly queue: MessageQueue;
  readonly body: Buffer;
  /** As `encodeProperties` joins them. */
  readonly properties: string;
  readonly sysFlag: number;
  readonly flag: number;
  readonly batch?: boolean;
  /** Has the broker pass it on to a requester. Its topic is the broker's own, and gets no namespace. */
  readonly isReply?: boolean;
  readonly bornTimestamp?: number;
  readonly reconsumeTimes?: number;
  readonly maxReconsumeTimes?: number | undefined;
}

export interface SendReply {
  /** SUCCESS, or one of the codes that mean "stored, but not yet flushed or replicated". */
  readonly code: number;
  /** For a batch, the ids joined by commas. */
  readonly offsetMsgId: string;
  readonly queueId: number;
  readonly queueOffset: number;
  /** The broker's protocol version. */
  readonly version: number;
  /** The broker's region and whether it wants traces, which 5.x also stores with each message sent alone. */
  readonly region: string | undefined;
  readonly traceOn: string | undefined;
  /** 5.x gives one for a timed message. */
  readonly recallHandle: string | undefined;
}

/** How many queues a broker gives a topic that a send creates. */
export const AUTO_CREATE_QUEUES = 4;

const STORED: readonly number[] = [
  ResponseCode.SUCCESS,
  ResponseCode.FLUSH_DISK_TIMEOUT,
  ResponseCode.SLAVE_NOT_AVAILABLE,
  ResponseCode.FLUSH_SLAVE_TIMEOUT,
];

/** Stores messages on a master. */
export class SendApi {
  readonly #transport: Transport;
  readonly #routes: Routes;
  readonly #namespace: Namespace;

  constructor(transport: Transport, routes: Routes, namespace: Namespace) {
    this.#transport = transport;
    this.#routes = routes;
    this.#namespace = namespace;
  }

  async send(message: SendRequest, timeoutMs?: number): Promise<SendReply> {
    const { brokerName, topic } = message.queue;
    const request = this.#toRequest(message);
    const reply = await this.#transport.request(this.#routes.master(brokerName), request, timeoutMs);
    if (!STORED.includes(reply.code)) {
      throw this.#transport.refusal(brokerName, request.code, subjectOf(topic, undefined), reply);
    }
    const { msgId, queueId, queueOffset } = readFields(Requests.send.reply, reply.ext);
    const { [Property.REGION]: region, [Property.TRACE_ON]: traceOn, recallHandle } = reply.ext;
    const { code, version } = reply;
    return { code, offsetMsgId: msgId, queueId, queueOffset, version, region, traceOn, recallHandle };
  }

  async sendOneWay(message: SendRequest): Promise<void> {
    await this.#transport.oneWay(this.#routes.master(message.queue.brokerName), this.#toRequest(message));
  }

  /** The protocol version of a queue's master. Every reply carries it, so this needs no right. */
  async version({ topic, brokerName, queueId }: MessageQueue): Promise<number> {
    const ext = { topic: this.#namespace.wrap(topic), queueId, bname: brokerName };
    const request = { code: RequestCode.GET_MAX_OFFSET, ext };
    return (await this.#transport.request(this.#routes.master(brokerName), request)).version;
  }

  /** The letters are those of `SEND_FIELD_LETTERS`, written out because every send passes here. */
  #toRequest(message: SendRequest): OutgoingRequest {
    const { queue, batch, isReply } = message;
    const ext = {
      a: this.#namespace.wrap(message.producerGroup),
      b: isReply ? queue.topic : this.#namespace.wrap(queue.topic),
      c: AUTO_CREATE_TOPIC,
      d: AUTO_CREATE_QUEUES,
      e: queue.queueId,
      f: message.sysFlag,
      g: message.bornTimestamp ?? wallClock(),
      h: message.flag,
      i: message.properties,
      j: message.reconsumeTimes ?? 0,
      l: message.maxReconsumeTimes,
      m: batch ?? false,
      n: queue.brokerName,
    };
    if (isReply) return { code: RequestCode.SEND_REPLY_MESSAGE_V2, ext, body: message.body };
    return { code: batch ? RequestCode.SEND_BATCH_MESSAGE : RequestCode.SEND_MESSAGE_V2, ext, body: message.body };
  }
}
