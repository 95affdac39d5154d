import type { Field, Type } from 'protobufjs';
import { tooDeep, tooManyValues, VALUES_PER_OBJECT } from '../protocol/payload/limits';

/** The limit of Google's own parsers. */
const MAX_DEPTH = 100;
/** No byte stands for more values than this, short of a message type with over a hundred lists. */
const MOST_VALUES_PER_BYTE = 64;

const WireType = { VARINT: 0, FIXED_64: 1, BYTES: 2, GROUP_START: 3, GROUP_END: 4, FIXED_32: 5 } as const;

/** What is known of a message's type. A class from protobufjs's generator tells nothing. */
type Schema = Pick<Type, 'fieldsById' | 'fieldsArray'> | undefined;

const NO_FIELDS: Schema = { fieldsById: {}, fieldsArray: [] };

/** Throws if decoding `body` would build too much. It only reads the wire format, and builds nothing. */
export function checkProtobufBody(body: Buffer, type: object, maxValues: number): void {
  if (body.length * MOST_VALUES_PER_BYTE <= maxValues) return;
  new ValueCounter(body, maxValues).countMessage(schemaOf(type), body.length, 0);
}

function schemaOf(type: object | null | undefined): Schema {
  return type && 'fieldsById' in type ? (type as Type) : undefined;
}

/** On the wire, each entry of a map is a message whose field 2 is the value. */
function entrySchemaOf({ type, resolvedType }: Field): Schema {
  return { fieldsArray: [], fieldsById: { 1: { type: 'string' }, 2: { type, resolvedType } } } as unknown as Schema;
}

/** A 64-bit integer is decoded into a `Long`, and a list or map is made for each such field even if it stays empty. */
const valuesOfNumber = ({ type }: Field): number => (type.endsWith('64') ? 2 : 1);
const valuesOfEmpty = (schema: Schema): number =>
  schema?.fieldsArray.reduce((sum, { repeated, map }) => sum + (map ? 2 : Number(repeated)), VALUES_PER_OBJECT) ?? 0;

class ValueCounter {
  readonly #body: Buffer;
  readonly #maxValues: number;
  readonly #valuesOfEmpty = new Map<Schema, number>();
  readonly #entrySchemas = new Map<Field, Schema>();
  #at = 0;
  #values = 0;

  constructor(body: Buffer, maxValues: number) {
    this.#body = body;
    this.#maxValues = maxValues;
  }

  /** Counts the fields up to `end`, or to the end of their group. It stops at bytes that are no field. */
  countMessage(schema: Schema, end: number, depth: number): void {
    if (depth > MAX_DEPTH) throw tooDeep(MAX_DEPTH);
    let own = this.#valuesOfEmpty.get(schema);
    if (own === undefined) this.#valuesOfEmpty.set(schema, (own = valuesOfEmpty(schema)));
    this.#count(own);
    while (this.#at < end) {
      const tag = this.#varint();
      const wireType = tag & 7;
      const field = schema?.fieldsById[tag >>> 3];
      // Until its first use, a field may not have looked up its type.
      if (field?.resolved === false) field.resolve();
      if (wireType === WireType.BYTES) {
        const fieldEnd = this.#varint() + this.#at;
        if (!(fieldEnd <= end)) return;
        if (field) this.#countBytes(field, fieldEnd, depth);
        else this.#countUnknownBytes(schema, fieldEnd, depth);
        this.#at = fieldEnd;
      } else if (wireType === WireType.GROUP_START) {
        // Text is full of bytes that look like the start or end of a group, so they mean nothing without a schema.
        if (schema) this.countMessage(schemaOf(field?.resolvedType) ?? NO_FIELDS, end, depth + 1);
      } else if (wireType === WireType.GROUP_END) {
        if (schema) return;
      } else {
        if (wireType === WireType.VARINT) this.#varint();
        else if (wireType === WireType.FIXED_32) this.#at += 4;
        else if (wireType === WireType.FIXED_64) this.#at += 8;
        else return;
        if (schema) this.#count(field ? valuesOfNumber(field) : VALUES_PER_OBJECT);
      }
    }
  }

  #countBytes(field: Field, end: number, depth: number): void {
    if (field.map && !this.#entrySchemas.has(field)) this.#entrySchemas.set(field, entrySchemaOf(field));
    const inner = field.map ? this.#entrySchemas.get(field) : schemaOf(field.resolvedType);
    if (inner) this.countMessage(inner, end, field.map ? depth : depth + 1);
    else if (field.type === 'bytes') this.#count(VALUES_PER_OBJECT);
    else if (field.type === 'string') this.#count(1);
    else this.#count(this.#packedCount(field, end) * valuesOfNumber(field));
  }

  /** Without a schema, the bytes may be a message, so they are counted as far as they read like one. */
  #countUnknownBytes(outer: Schema, end: number, depth: number): void {
    this.#count(VALUES_PER_OBJECT);
    if (!outer) this.countMessage(undefined, end, depth + 1);
  }

  #packedCount({ type }: Field, end: number): number {
    if (/float|fixed32/.test(type)) return (end - this.#at) / 4;
    if (/double|fixed64/.test(type)) return (end - this.#at) / 8;
    let count = 0;
    for (let at = this.#at; at < end; at++) if ((this.#body[at] as number) < 0x80) count++;
    return count;
  }

  #varint(): number {
    let value = 0;
    for (let scale = 1; this.#at < this.#body.length; scale *= 0x80) {
      const byte = this.#body[this.#at++] as number;
      value += (byte & 0x7f) * scale;
      if (byte < 0x80) break;
    }
    return value;
  }

  #count(values: number): void {
    this.#values += values;
    if (this.#values > this.#maxValues) throw tooManyValues(this.#maxValues);
  }
}
