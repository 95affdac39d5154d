import type { Readable, Writable } from 'node:stream';
import type { ClientOptions } from '../client/client-options';
import { MQAdmin } from '../admin';
import { InvalidArgumentError } from '../support/errors';
import { integer } from '../support/options';
import type { Output } from './output';

/** The process, as far as the command uses it. */
export interface Io {
  readonly stdin: Readable & { isTTY?: boolean };
  readonly stdout: Writable & { isTTY?: boolean };
  readonly stderr: Writable & { isTTY?: boolean };
  readonly env: Readonly<Record<string, string | undefined>>;
  /** Aborts on Ctrl-C or SIGTERM. */
  readonly signal: AbortSignal;
}

export const ExitCode = { OK: 0, FAILED: 1, USAGE: 2, PROBLEMS_FOUND: 3, INTERRUPTED: 130 } as const;

/** One option. It takes a value if `value` names one. */
export interface Flag {
  readonly help: string;
  readonly value?: string;
  readonly short?: string;
  readonly multiple?: true;
  /** It changes something or lowers security, so it is never suggested or guessed. */
  readonly risky?: true;
}

export type Flags = Readonly<Record<string, Flag>>;

export const yesFlag = { yes: { short: 'y', help: 'do it', risky: true } } as const satisfies Flags;

export const windowFlags = {
  since: { value: 'TIME', help: 'only from this time on, or from a span ago such as 15m' },
  until: { value: 'TIME', help: 'only before this time, or before a span ago' },
} as const satisfies Flags;

export const DRY_RUN_NOTE = 'Nothing has changed; add --yes to do it.';

export type FlagValues<F extends Flags> = {
  readonly [K in keyof F]?: F[K] extends { multiple: true }
    ? string[]
    : F[K] extends { value: string }
      ? string
      : boolean;
};

export interface Invocation<F extends Flags = Flags> {
  /** In the order of the command's `args`. One that was left out is undefined. */
  readonly args: readonly (string | undefined)[];
  readonly flags: FlagValues<F>;
  readonly json: boolean;
  readonly stdin: Io['stdin'];
  readonly out: Output;
  /** Aborts on an interrupt, and when standard output is closed. */
  readonly signal: AbortSignal;
  /** Aborts on an interrupt alone. */
  readonly interrupt: AbortSignal;
  readonly connection: () => ClientOptions;
  readonly readerGroup: string | undefined;
  /** The connection options as they were given, to repeat in a command that is suggested. */
  readonly connectionWords: readonly string[];
}

export interface Command<F extends Flags = Flags> {
  readonly name: string;
  /** Such as `GROUP [TOPIC]`. The number of arguments is checked against it. */
  readonly args: string;
  readonly summary: string;
  readonly details?: string;
  readonly flags: F;
  /** Whether it takes the options that say how to reach a cluster. Default true. */
  readonly connects?: false;
  readonly examples: readonly string[];
  /** Resolves to the exit code. */
  run(invocation: Invocation<F>): Promise<number>;
}

/** Gives `run` the types of the command's own flags. */
export function command<const F extends Flags>(definition: Command<F>): Command {
  return definition;
}

/** Runs `work` with an admin, which `signal` shuts down. What fails for that reason rejects with the signal's own. */
export async function withAdmin<T>(
  { connection, readerGroup, signal }: Pick<Invocation, 'connection' | 'readerGroup' | 'signal'>,
  work: (admin: MQAdmin) => Promise<T>,
): Promise<T> {
  const admin = new MQAdmin({ ...connection(), readerGroup });
  signal.addEventListener('abort', () => void admin.shutdown());
  try {
    return await work(admin);
  } catch (error) {
    signal.throwIfAborted();
    throw error;
  } finally {
    await admin.shutdown();
  }
}

/** Reads an option's value as a whole number, if it was given. */
export function wholeNumber(text: string | undefined, flag: string, min: number, max?: number): number | undefined {
  return text === undefined ? undefined : integer(min, max)(/^\s*-?\d+\s*$/.test(text) ? Number(text) : text, flag);
}

/** Refuses a line that gives more than one of these. */
export function exclusive(values: Readonly<Record<string, unknown>>): void {
  const given = Object.keys(values).filter((name) => values[name] !== undefined);
  if (given.length > 1) throw new InvalidArgumentError(`${given.join(' and ')} cannot be used together.`);
}
