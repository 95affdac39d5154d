import { quote, RocketMQError } from '../../support/errors';

/** One thing that a schema found wrong. */
export interface SchemaIssue {
  readonly message: string;
  readonly path?: readonly (PropertyKey | { readonly key: PropertyKey })[] | undefined;
}

type SchemaResult<T> = { readonly value: T; readonly issues?: undefined } | { readonly issues: readonly SchemaIssue[] };

/** A schema of any library that implements Standard Schema, such as zod, valibot or ArkType. `T` is what it gives. */
export interface StandardSchema<T = unknown> {
  readonly '~standard': {
    readonly version: 1;
    readonly validate: (value: unknown) => SchemaResult<T> | Promise<SchemaResult<T>>;
  };
}

const SHOWN_ISSUES = 3;

/** A payload does not match its schema. */
export class InvalidPayloadError extends RocketMQError {
  override readonly name = 'InvalidPayloadError';
  // Private, so that a logger which walks the error's fields never writes the values that issues may hold.
  readonly #issues: readonly SchemaIssue[];

  constructor(issues: readonly SchemaIssue[]) {
    const shown = issues.slice(0, SHOWN_ISSUES).map(describeIssue).join('; ');
    const more = issues.length > SHOWN_ISSUES ? `; and ${issues.length - SHOWN_ISSUES} more` : '';
    const advice = /bigint/.test(shown)
      ? ' An integer is a number up to 2^53 and a bigint above, so have the schema convert it, as z.coerce.bigint() does.'
      : '';
    super('INVALID_PAYLOAD', `The payload does not match its schema: ${shown}${more}.${advice}`);
    this.#issues = issues;
  }

  /** All that the schema found wrong. */
  get issues(): readonly SchemaIssue[] {
    return this.#issues;
  }
}

function describeIssue({ path = [], message }: SchemaIssue): string {
  const place = path.map((step) => String(typeof step === 'object' ? step.key : step)).join('.');
  return quote(place === '' ? message : `${place}: ${message}`);
}

export function isSchema(value: unknown): value is StandardSchema {
  return typeof (value as Partial<StandardSchema> | null | undefined)?.['~standard']?.validate === 'function';
}

/** Gives what the schema makes of a payload, or a promise of it if the schema is async. */
export function applySchema(schema: StandardSchema, payload: unknown): unknown {
  const result = schema['~standard'].validate(payload);
  return 'then' in result ? result.then(valueOf) : valueOf(result);
}

function valueOf(result: SchemaResult<unknown>): unknown {
  if (result.issues) throw new InvalidPayloadError(result.issues);
  return result.value;
}
