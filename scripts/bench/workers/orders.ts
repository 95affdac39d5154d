import Long from 'long';
import { parse } from 'protobufjs';

/** How the container cases' bodies are written. `json-64` has ids past 2^53, which JSON.parse would round. */
export type Format = 'bytes' | 'text' | 'json' | 'json-64' | 'protobuf';

/** What the container cases send. */
export interface Order {
  readonly quantity: number;
  readonly item: string;
}

const PROTO = `syntax = "proto3";
message Order { int64 id = 1; int32 quantity = 2; string item = 3; string customer = 4; string note = 5; }`;

/** The protobuf type of an order. */
export const OrderType = parse(PROTO).root.lookupType('Order');

/** An order of about 128 B as JSON, and what a side must add to its checksum for it. */
export function encodeOrder(index: number, format: Format): { body: Buffer; checksum: number } {
  const id = format === 'json' ? BigInt(index) : 2n ** 60n + BigInt(index);
  const rest = {
    quantity: index % 97,
    item: `item-${index % 1009}`,
    customer: `customer-${index}`,
    note: 'n'.repeat(32),
  };
  const body =
    format === 'protobuf'
      ? Buffer.from(OrderType.encode({ id: Long.fromBigInt(id), ...rest }).finish())
      : Buffer.from(`{"id":${id},${JSON.stringify(rest).slice(1)}`);
  return { body, checksum: format === 'bytes' || format === 'text' ? body.length : payloadChecksum(rest) };
}

/** Reads a payload of any format. */
export function payloadChecksum(payload: Buffer | string | Order): number {
  return typeof payload === 'string' || Buffer.isBuffer(payload)
    ? payload.length
    : payload.quantity + payload.item.length;
}
