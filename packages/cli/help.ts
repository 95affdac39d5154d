import type { Command, Flags } from './command';
import { connectionFlags, CREDENTIALS_HINT } from './connection';

export const PROGRAM = 'rocketmq-remoting';

export const commonFlags = {
  json: { help: 'print JSON, one value on each line' },
  help: { short: 'h', help: 'show this' },
} as const satisfies Flags;

/** mqadmin's way to name a group and a topic. */
export const nameFlags = {
  group: { short: 'g', value: 'GROUP', help: 'another way to give GROUP' },
  topic: { short: 't', value: 'TOPIC', help: 'another way to give TOPIC' },
} as const satisfies Flags;

/** A command's options, with those that stand for its arguments. */
export function ownFlags({ args, flags }: Command): Flags {
  const isTaken = Object.values(flags).some(({ short }) => short === 't');
  const topic = isTaken
    ? { value: 'TOPIC', help: `${nameFlags.topic.help}; so is -t, if TOPIC is left out` }
    : nameFlags.topic;
  return {
    ...(args.includes('GROUP') && { group: nameFlags.group }),
    ...(args.includes('TOPIC') && { topic }),
    ...flags,
  };
}

function columns(rows: readonly (readonly [string, string])[]): string[] {
  const width = Math.max(...rows.map(([left]) => left.length));
  return rows.map(([left, right]) => `  ${left.padEnd(width)}  ${right}`);
}

function flagLines(flags: Flags): string[] {
  return columns(
    Object.entries(flags).map(([name, { short, value, help }]) => [
      `${short ? `-${short},` : '   '} --${name}${value ? ` ${value}` : ''}`,
      help,
    ]),
  );
}

export function usageOf({ name, args }: Command): string {
  return ['Usage:', PROGRAM, name, args, '[options]'].filter(Boolean).join(' ');
}

export function commandHelp(command: Command): string[] {
  const connection = ['', 'Connection:', ...flagLines(connectionFlags), '', CREDENTIALS_HINT];
  return [
    usageOf(command),
    '',
    command.summary,
    ...(command.details?.split('\n') ?? []),
    '',
    'Options:',
    ...flagLines({ ...ownFlags(command), ...commonFlags }),
    ...(command.connects === false ? [] : connection),
    '',
    'Examples:',
    ...command.examples.map((example) => `  ${example.replace('$0', PROGRAM)}`),
  ];
}

export function programHelp(commands: readonly Command[]): string[] {
  return [
    `Usage: ${PROGRAM} COMMAND [options]`,
    '',
    'Commands:',
    ...columns(commands.map(({ name, args, summary }) => [`${name} ${args}`, summary])),
    '',
    `"${PROGRAM} COMMAND --help" gives a command's options and examples, and --version the version.`,
    'The name server is NAMESRV_ADDR, or -n HOST:PORT.',
    CREDENTIALS_HINT,
    'Exit codes: 0 done, 1 failed, 2 wrong usage or input, 3 "why" found a problem, 130 interrupted.',
  ];
}
