import { clientAdvice, type ClientOptions, clientRules } from '../client/client-options';
import type { CompressionType } from '../compression/compression';
import { groupRule } from '../protocol/names';
import { MAX_FRAME_BYTES } from '../remoting/command';
import {
  boolean,
  callback,
  duration,
  integer,
  oneOf,
  optional,
  type Resolved,
  type Rules,
  withDefault,
} from '../support/options';
import { type TraceOptions, traceRules } from '../trace/trace-options';
import type { AroundSend } from './around-send';
import type { CheckTransaction } from './transaction-outcome';

/** The options of `DefaultMQProducer`. */
export interface ProducerOptions extends ClientOptions, TraceOptions {
  /** Names the sender in statistics and traces. Brokers check a transaction with any producer of its group. */
  readonly producerGroup: string;
  /** How long each attempt waits for the broker's answer. A large message also gets time for its upload. */
  readonly sendMsgTimeoutMs?: number | undefined;
  /** Further attempts after a temporary failure. One after a timeout can store the message twice, with one `msgId`. */
  readonly retryTimesWhenSendFailed?: number | undefined;
  /** The largest body, before compression, and the largest batch, in bytes. Brokers have a limit of their own. */
  readonly maxMessageSize?: number | undefined;
  /** Bodies of this many bytes or more are compressed, except in a batch. */
  readonly compressMsgBodyOverHowmuch?: number | undefined;
  /** `ZLIB`, `LZ4` or `ZSTD`. Java consumers before 4.9.4 read only `ZLIB`. */
  readonly compressType?: CompressionType | undefined;
  /** Lets sends that are waiting for one queue at the same moment share a request. No send is delayed for it. */
  readonly autoBatch?: boolean | undefined;
  /** With this many messages unsettled, sends reject with `PRODUCER_FULL`. `waitForRoom()` avoids that. */
  readonly maxPendingMessages?: number | undefined;
  /** The same limit, for the bytes of their bodies and properties. */
  readonly maxPendingBytes?: number | undefined;
  /** Tells a broker whether a transaction's local work has committed. `sendInTransaction` needs it. */
  readonly checkTransaction?: CheckTransaction | undefined;
  /** Wraps each send, as for tracing or metrics. It may replace the messages. */
  readonly aroundSend?: AroundSend | undefined;
}

export const producerRules = {
  producerGroup: groupRule,
  ...clientRules,
  ...traceRules,
  sendMsgTimeoutMs: withDefault(duration(1), 3000),
  retryTimesWhenSendFailed: withDefault(integer(0), 2),
  // The rest of a frame is for the header, which holds the properties.
  maxMessageSize: withDefault(integer(1, MAX_FRAME_BYTES - 64 * 1024), 4 * 1024 * 1024),
  compressMsgBodyOverHowmuch: withDefault(integer(1), 4096),
  compressType: withDefault(oneOf<CompressionType>(['ZLIB', 'LZ4', 'ZSTD']), 'ZLIB'),
  autoBatch: withDefault(boolean, true),
  maxPendingMessages: withDefault(integer(1), 100_000),
  maxPendingBytes: withDefault(integer(1), 256 * 1024 * 1024),
  checkTransaction: optional(callback<CheckTransaction>()),
  aroundSend: optional(callback<AroundSend>()),
} satisfies Rules<ProducerOptions>;

export type ProducerConfig = Resolved<typeof producerRules>;

export const producerAdvice = {
  ...clientAdvice,
  groupName: 'Write producerGroup.',
  sendMsgTimeout: 'Write sendMsgTimeoutMs.',
  retryTimesWhenSendAsyncFailed: 'Write retryTimesWhenSendFailed.',
  transactionListener: 'Write checkTransaction, and pass the local work to sendInTransaction.',
  sendMessageHook: 'Write aroundSend.',
  enableMsgTrace: 'Write enableTrace.',
  customizedTraceTopic: 'Write traceTopic.',
};
