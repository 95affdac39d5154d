import { LimitExceededError } from '../../support/errors';
import { integer, withDefault } from '../../support/options';

/** How much a converter may build from one body. A few bytes can stand for an object, so a body's size is no bound. */
export interface PayloadLimits {
  /** The most keys and values in one payload, where an object or array counts as four. Default 5,000,000. */
  readonly maxValues?: number;
}

export const limitRules = { maxValues: withDefault(integer(1), 5_000_000) };

/** An object, array or buffer takes about this many times the memory of a number or a short text. */
export const VALUES_PER_OBJECT = 4;

export function tooManyValues(maxValues: number): LimitExceededError {
  return new LimitExceededError(
    `The body holds more than ${maxValues} values, where an object or array counts as ${VALUES_PER_OBJECT}. ` +
      'If the heap has room for it, raise maxValues.',
  );
}

export function tooDeep(maxDepth: number): LimitExceededError {
  return new LimitExceededError(`The body is nested more than ${maxDepth} deep.`);
}
