import type { SendRequest } from '../client/send-api';
import { compressBody, type CompressionType } from '../compression/compression';
import { encodeBatch } from '../protocol/batch';
import { MessageFlag } from '../protocol/codes';
import { encodeProperties, Property } from '../protocol/properties';
import type { CheckedMessage, PendingSend } from './pending-send';

/** The part of a send request that holds its messages. */
export type Payload = Pick<SendRequest, 'body' | 'properties' | 'sysFlag' | 'flag' | 'batch'>;

export interface CompressionSettings {
  readonly compressMsgBodyOverHowmuch: number;
  readonly compressType: CompressionType;
}

/** The header has no id of its own: with one, some topics would store the batch as a single record. */
export function batchPayload(messages: readonly CheckedMessage[]): Payload {
  // A proxy reads only the header to tell whether a batch is ordered.
  const key = messages[0]?.storesShardingKey ? messages[0].shardingKey : undefined;
  const properties = encodeProperties({ [Property.SHARDING_KEY]: key });
  return { body: encodeBatch(messages), properties, sysFlag: 0, flag: 0, batch: true };
}

/** Single sends in one request. `addedProperties` are those that the broker would have added to each. */
export function autoBatchPayload(sends: readonly PendingSend[], addedProperties: string): Payload {
  const entries = sends.map(({ first }) => ({
    flag: first.flag,
    body: first.body,
    properties: first.properties + addedProperties,
  }));
  return { body: encodeBatch(entries), properties: '', sysFlag: 0, flag: 0, batch: true };
}

/** It is a promise only if the body has to be compressed. */
export function singlePayload(message: CheckedMessage, settings: CompressionSettings): Payload | Promise<Payload> {
  const { body, properties, flag, isHalf } = message;
  const plain = { body, properties, sysFlag: isHalf ? MessageFlag.TRANSACTION_PREPARED : 0, flag };
  if (body.length < settings.compressMsgBodyOverHowmuch) return plain;
  return compressBody(body, settings.compressType).then((compressed) =>
    // A body that grew could exceed the broker's limit, and every consumer would inflate it for nothing.
    compressed.body.length < body.length
      ? { ...plain, body: compressed.body, sysFlag: plain.sysFlag | compressed.sysFlag }
      : plain,
  );
}

/** Renames a property and replaces its value, in the header of a request. */
export function replaceProperty(payload: Payload, name: string, newName: string, value: string): Payload {
  const entry = new RegExp(`(?<=^|\u0002)${name}\u0001[^\u0002]*\u0002`);
  return { ...payload, properties: payload.properties.replace(entry, () => encodeProperties({ [newName]: value })) };
}
