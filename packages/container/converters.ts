import { TextDecoder } from 'node:util';
import type * as Protobuf from 'protobufjs';
import { InvalidArgumentError, messageOf, quote } from '../support/errors';
import { readOptions, refuse, text } from '../support/options';
import type { ReceivedMessage } from './delivery';
import { type JsonOptions, jsonReader } from '../protocol/payload/read-json';
import type { StandardSchema } from '../protocol/payload/schema';
import { limitRules, type PayloadLimits } from '../protocol/payload/limits';
import { checkProtobufBody } from './protobuf-body';

/** Makes a payload from a body. If it throws or rejects, the message is reported and becomes a dead letter. */
export type MessageConverter<T, M = unknown> = (body: Buffer, message: ReceivedMessage<M>) => T | PromiseLike<T>;

/**
 * A converter that needs only the body. It is an intersection because TypeScript looks at a generic call that returns a
 * plain function only after the listener, whose payload has by then been taken for a `Buffer`.
 */
export type BodyConverter<T> = ((body: Buffer) => T) & { readonly name: string };

/** The payload is the body itself. This is the default. */
export function bytesConverter(): (body: Buffer) => Buffer {
  return (body) => body;
}

/**
 * The payload is the body as text. Bytes that are not valid in the encoding fail the conversion.
 * @param encoding any label that `TextDecoder` knows, such as `gbk`
 */
export function textConverter(encoding = 'utf-8'): (body: Buffer) => string {
  let decoder: TextDecoder;
  try {
    decoder = new TextDecoder(encoding, { fatal: true });
  } catch {
    refuse('The encoding of textConverter', 'one that TextDecoder knows, such as utf-8 or gbk', encoding);
  }
  // Node 20 reads windows-1252 as Latin-1 unless it streams. With one byte to a character, a stream keeps no state.
  const options = { stream: decoder.encoding === 'windows-1252' };
  return (body) => decoder.decode(body, options);
}

/** The options of `jsonConverter`. */
export type JsonConverterOptions<T = unknown> = JsonOptions<T>;

/** The payload is what a schema makes of the body, parsed as UTF-8 JSON. A mismatch fails the conversion. */
export function jsonConverter<T>(
  schemaOrOptions: StandardSchema<T> | (JsonConverterOptions<T> & { readonly schema: StandardSchema<T> }),
): BodyConverter<T | Promise<T>>;
/** The payload is the body parsed as UTF-8 JSON, with 64-bit ids kept exact. `T` is not checked. */
export function jsonConverter<T = unknown>(options?: JsonConverterOptions<T>): BodyConverter<T>;
export function jsonConverter(given: StandardSchema | JsonConverterOptions = {}): (body: Buffer) => unknown {
  return jsonReader('jsonConverter', given);
}

/** A protobufjs `Type`, or a class that its generator wrote. */
export interface ProtobufType<T> {
  decode(bytes: Uint8Array): T;
}

/** A message type in a `.proto` file. */
export interface ProtobufFile {
  /** The file's path. It is read at once. */
  readonly protoFile: string;
  /** The message's name, such as `shop.Order`. */
  readonly typeName: string;
}

/** The payload is the body decoded by protobufjs, with 64-bit integers as `Long`. */
export function protobufConverter<T = Record<string, unknown>>(
  type: ProtobufType<T> | ProtobufFile,
  limits: PayloadLimits = {},
): BodyConverter<T> {
  const { maxValues } = readOptions('protobufConverter', limits, limitRules);
  const found = typeof (type as Partial<ProtobufType<T>> | undefined)?.decode === 'function' ? type : loadType(type);
  return (body) => {
    checkProtobufBody(body, found, maxValues);
    return (found as ProtobufType<T>).decode(body);
  };
}

function loadType(file: unknown): Protobuf.Type {
  const { protoFile, typeName } = readOptions('protobufConverter', file, { protoFile: text, typeName: text });
  // eslint-disable-next-line @typescript-eslint/no-require-imports -- loaded only by those who read a .proto file
  const { loadSync } = require('protobufjs') as typeof Protobuf;
  try {
    return loadSync(protoFile).resolveAll().lookupType(typeName);
  } catch (cause) {
    throw new InvalidArgumentError(`Cannot read ${quote(typeName)} from ${quote(protoFile)}: ${messageOf(cause)}`, {
      cause,
    });
  }
}
