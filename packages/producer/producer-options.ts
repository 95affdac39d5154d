import { clientAdvice, type ClientOptions, clientRules } from '../client/client-options';
import type { CompressionType } from '../compression/compression';
import { groupRule } from '../protocol/names';
import { MAX_FRAME_BYTES } from '../remoting/command';
import { boolean, duration, integer, oneOf, type Resolved, type Rules, withDefault } from '../support/options';
import { type TraceOptions, traceRules } from '../trace/trace-options';

/** The options of `DefaultMQProducer`. */
export interface ProducerOptions extends ClientOptions, TraceOptions {
  /** Names the sender in the broker's statistics and in traces. */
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
} satisfies Rules<ProducerOptions>;

export type ProducerConfig = Resolved<typeof producerRules>;

export const producerAdvice = {
  ...clientAdvice,
  groupName: 'Write producerGroup.',
  sendMsgTimeout: 'Write sendMsgTimeoutMs.',
  retryTimesWhenSendAsyncFailed: 'Write retryTimesWhenSendFailed.',
  enableMsgTrace: 'Write enableTrace.',
  customizedTraceTopic: 'Write traceTopic.',
};
