import { LimitExceededError, ProtocolError } from '../support/errors';

/** The bits of a message's `sysFlag` that say whether and how its body is compressed. */
export const CompressionFlag = { COMPRESSED: 0x1, CODEC: 0x700 } as const;

/** One way of compressing message bodies. */
export interface Codec {
  /** Gets `inflate` ready; undefined once it is. */
  load?(): Promise<void> | undefined;
  inflate(body: Buffer, maxBytes: number): Buffer;
  /** Gets `compress` ready. */
  loadCompressor?(): Promise<void>;
  compress(body: Buffer): Buffer | Promise<Buffer>;
}

/** The error for a body that inflates past its limit. */
export function bodyTooLarge(maxBytes: number): LimitExceededError {
  return new LimitExceededError(`A message body inflates to more than ${maxBytes} bytes. Raise maxMessageBytes.`);
}

/** The error for a body that its codec cannot read. */
export function bodyCorrupt(codec: string, reason: string, options?: ErrorOptions): ProtocolError {
  return new ProtocolError(`A message body is not valid ${codec}: ${reason}.`, options);
}
