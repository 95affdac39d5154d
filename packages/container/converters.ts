import { TextDecoder } from 'node:util';
import type * as LosslessJson from 'lossless-json';
import type * as Protobuf from 'protobufjs';
import { InvalidArgumentError, messageOf, quote } from '../remoting/errors';
import { oneOf, readOptions, refuse, text, withDefault } from '../remoting/options';
import type { ReceivedMessage } from './delivery';

/** Makes a payload from a body. If it throws or rejects, the message is reported and becomes a dead letter. */
export type MessageConverter<T, M = unknown> = (body: Buffer, message: ReceivedMessage<M>) => T | PromiseLike<T>;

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
  return (body) => decoder.decode(body);
}

/** The options of `jsonConverter`. */
export interface JsonConverterOptions {
  /** What a whole number becomes when a JavaScript number cannot hold it exactly. Default `bigint`. */
  readonly largeIntegers?: 'bigint' | 'string';
}

const jsonRules = { largeIntegers: withDefault(oneOf(['bigint', 'string']), 'bigint') };

/** Every integer past 2^53 has 16 digits or more. Those after a quote, a letter or a point are no integer. */
const MAYBE_LARGE_INTEGER = /(?:^|[\s:,[-])\d{16}/;

/** The payload is the body parsed as UTF-8 JSON, with 64-bit ids kept exact. `T` is taken on trust. */
// eslint-disable-next-line @typescript-eslint/no-unnecessary-type-parameters -- it is how the payload's type reaches the listener
export function jsonConverter<T = unknown>(options: JsonConverterOptions = {}): (body: Buffer) => T {
  const keepExact = readOptions('jsonConverter', options, jsonRules).largeIntegers === 'bigint' ? BigInt : String;
  // eslint-disable-next-line @typescript-eslint/no-require-imports -- loaded only by those who convert JSON
  const { parse, isInteger } = require('lossless-json') as typeof LosslessJson;
  const decode = textConverter();
  const exactly: LosslessJson.ParseOptions = {
    parseNumber: (digits) => {
      const number = Number(digits);
      return Number.isSafeInteger(number) || !isInteger(digits) ? number : keepExact(digits);
    },
    // As JSON.parse does, so that a body reads the same whichever parser it meets.
    onDuplicateKey: ({ newValue }) => newValue,
  };
  return (body) => {
    const json = decode(body);
    return (MAYBE_LARGE_INTEGER.test(json) ? parse(json, null, exactly) : JSON.parse(json)) as T;
  };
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
): (body: Buffer) => T {
  const found = typeof (type as Partial<ProtobufType<T>> | undefined)?.decode === 'function' ? type : loadType(type);
  return (body) => (found as ProtobufType<T>).decode(body);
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
