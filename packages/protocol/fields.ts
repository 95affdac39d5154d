import type { Command } from '../remoting/command';
import { LimitExceededError, ProtocolError, quote } from '../support/errors';

/** Reads one header field, which the wire carries as text. */
export type Field<T> = (text: string | undefined, name: string) => T;
export type Schema = Record<string, Field<string | number | boolean | undefined>>;

/** The values of a schema; those of `maybe` fields may be left out. */
export type Values<S extends Schema> = {
  [K in keyof S as undefined extends ReturnType<S[K]> ? never : K]: ReturnType<S[K]>;
} & { [K in keyof S as undefined extends ReturnType<S[K]> ? K : never]?: ReturnType<S[K]> };

export const text: Field<string> = (value, name) => {
  if (!value) throw new ProtocolError(`The header field ${name} is missing.`);
  return value;
};

/** A whole number. One that a double would round is an error. */
export const int: Field<number> = (value, name) => {
  const number = Number(text(value, name));
  if (Number.isSafeInteger(number)) return number;
  if (Number.isInteger(number)) throw new LimitExceededError(`${name} ${quote(String(value))} is past 2^53.`);
  throw new ProtocolError(`The header field ${name} is not a whole number: ${quote(String(value))}.`);
};

export const bool: Field<boolean> = (value, name) => text(value, name) === 'true';

export function maybe<T>(field: Field<T>): Field<T | undefined> {
  return (value, name) => (value ? field(value, name) : undefined);
}

/** Reads the fields of a received header. Throws if one is missing or malformed. */
export function readFields<S extends Schema>(schema: S, ext: Command['ext']): Values<S> {
  const values: Record<string, unknown> = {};
  for (const name in schema) values[name] = schema[name]?.(ext[name], name);
  return values as Values<S>;
}
