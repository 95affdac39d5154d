import { oneOf, optional, readOptions, refuse, withDefault } from '../../support/options';
import { limitRules, type PayloadLimits } from './limits';
import { parseJsonBody } from './parse-json';
import { applySchema, isSchema, type StandardSchema } from './schema';

/** How a JSON body is read. */
export interface JsonOptions<T = unknown> extends PayloadLimits {
  /** What a whole number becomes when a JavaScript number cannot hold it exactly. Default `bigint`. */
  readonly largeIntegers?: 'bigint' | 'string';
  /** Checks the payload, and gives it its type. Without one, the type is not checked. */
  readonly schema?: StandardSchema<T>;
}

const rules = {
  ...limitRules,
  largeIntegers: withDefault(oneOf(['bigint', 'string']), 'bigint'),
  schema: optional((value, name) =>
    isSchema(value) ? value : refuse(name, 'a Standard Schema, as zod 3.24, valibot 1 and later versions make', value),
  ),
};

/** Makes the function that reads bodies. It gives a promise if the schema is async. */
export function jsonReader(owner: string, given: StandardSchema | JsonOptions): (body: Buffer) => unknown {
  const { largeIntegers, maxValues, schema } = readOptions(owner, isSchema(given) ? { schema: given } : given, rules);
  if (!schema) return (body) => parseJsonBody(body, largeIntegers, maxValues);
  return (body) => applySchema(schema, parseJsonBody(body, largeIntegers, maxValues));
}
