import { createRequire } from 'node:module';
import { parseArgs, type ParseArgsConfig } from 'node:util';
import { closest } from 'fastest-levenshtein';
import { InvalidArgumentError, quote, toRocketMQError } from '../support/errors';
import { quoteSetting } from '../support/options';
import { type Command, ExitCode, type Flags, type FlagValues, type Invocation, type Io } from './command';
import { dlqList, dlqRedrive } from './commands/dlq';
import { lag } from './commands/lag';
import { mock } from './commands/mock';
import { reset } from './commands/reset';
import { send } from './commands/send';
import { tail } from './commands/tail';
import { why } from './commands/why';
import { connectionFlags, connectionHint, CREDENTIALS_HINT, readConnection } from './connection';
import { commandHelp, commonFlags, PROGRAM, programHelp, usageOf } from './help';
import { Output } from './output';

export const COMMANDS: readonly Command[] = [tail, send, lag, why, reset, dlqList, dlqRedrive, mock];

/** Runs one command line, and resolves to its exit code. It never rejects. */
export async function main(argv: readonly string[], io: Io): Promise<number> {
  const out = new Output(io);
  try {
    const code = await dispatch(argv, io, out);
    if (out.failure) throw out.failure;
    return code;
  } catch (thrown) {
    if (io.signal.aborted) return ExitCode.INTERRUPTED;
    if (thrown === out.closed.reason && out.closed.aborted && !out.failure) return ExitCode.OK;
    const { code, message } = toRocketMQError(out.failure ?? thrown, 'FAILED', 'It failed');
    const text = [message, connectionHint(code, message)].join(' ').trim();
    out.note(argv.includes('--json') ? JSON.stringify({ error: { code, message: text } }) : `${PROGRAM}: ${text}`);
    return code === 'INVALID_ARGUMENT' ? ExitCode.USAGE : ExitCode.FAILED;
  }
}

async function dispatch(argv: readonly string[], io: Io, out: Output): Promise<number> {
  const print = (lines: string[]): Promise<number> => out.lines(lines).then(() => ExitCode.OK);
  if (argv[0] === '--version' || argv[0] === '-v') {
    return print([(createRequire(__filename)(`${PROGRAM}/package.json`) as { version: string }).version]);
  }
  const asksHelp = argv[0] === 'help';
  const line = argv.slice(Number(asksHelp));
  // The options that all commands have may come before the command's name.
  const { tokens } = parseArgs({
    ...configOf(line, { ...connectionFlags, ...commonFlags }),
    strict: false,
    tokens: true,
  });
  const words = tokens.flatMap((token) => (token.kind === 'positional' ? token.value.toLowerCase() : []));
  const command = COMMANDS.find(({ name }) => name.split(' ').every((word, index) => word === words[index]));
  if (!command) {
    if (asksHelp || line.includes('--help') || line.includes('-h')) return print(programHelp(COMMANDS));
    if (words[0] !== undefined) throw unknownCommand(words[0]);
    for (const text of programHelp(COMMANDS)) out.note(text);
    return ExitCode.USAGE;
  }

  const { flags, positionals } = parse(line, command);
  if (asksHelp || flags.help) return print(commandHelp(command));
  const args = positionals.slice(command.name.split(' ').length);
  checkCount(command, args);
  const shared: FlagValues<typeof connectionFlags> = flags;
  return command.run({
    args,
    flags,
    json: flags.json === true,
    stdin: io.stdin,
    out,
    signal: AbortSignal.any([io.signal, out.closed]),
    interrupt: io.signal,
    connection: () => readConnection(shared, io.env, out),
    readerGroup: shared['reader-group'],
  });
}

function configOf(args: readonly string[], flags: Flags): ParseArgsConfig {
  const options = Object.entries(flags).map(([name, { value, short, multiple = false }]) => {
    return [name, { type: value ? 'string' : 'boolean', multiple, ...(short && { short }) }] as const;
  });
  return { args: [...args], options: Object.fromEntries(options), allowPositionals: true };
}

function parse(line: readonly string[], command: Command): { flags: Invocation['flags']; positionals: string[] } {
  const known: Flags = { ...command.flags, ...commonFlags, ...(command.connects !== false && connectionFlags) };
  const seen = new Set<string>();
  for (const token of parseArgs({ ...configOf(line, known), strict: false, tokens: true }).tokens) {
    if (token.kind !== 'option') continue;
    const { name, rawName } = token;
    if (!Object.hasOwn(known, name) && Object.hasOwn(known, `${name}s`)) {
      // People write --tag for --tags.
      return parse(line.with(token.index, `${rawName}s${token.inlineValue ? `=${token.value}` : ''}`), command);
    }
    if (!Object.hasOwn(known, name)) {
      const hint = /secret|access|password|token/i.test(name)
        ? CREDENTIALS_HINT
        : `Did you mean --${closest(name, Object.keys(known))}?`;
      throw new InvalidArgumentError(`${command.name} has no option ${quote(rawName)}. ${hint}`);
    }
    if (seen.has(name) && known[name]?.value && !known[name].multiple) {
      throw new InvalidArgumentError(`--${name} is given twice, and takes one value.`);
    }
    seen.add(name);
  }
  try {
    const { values, positionals } = parseArgs(configOf(line, known));
    return { flags: values as Invocation['flags'], positionals };
  } catch (cause) {
    throw new InvalidArgumentError((cause as Error).message.replaceAll('\n', ' '), { cause });
  }
}

function checkCount(command: Command, args: readonly string[]): void {
  const names = command.args.split(' ').filter(Boolean);
  const missing = names[args.length];
  if (missing !== undefined && !missing.startsWith('['))
    throw new InvalidArgumentError(`${missing} is missing. ${usageOf(command)}`);
  if (args.length > names.length && !command.args.endsWith('...]')) {
    throw new InvalidArgumentError(
      `There are too many arguments; put text that has spaces in quotes. ${usageOf(command)}`,
    );
  }
}

function unknownCommand(word: string): InvalidArgumentError {
  const names = COMMANDS.map(({ name }) => name);
  const family = names.filter((name) => name.startsWith(`${word} `));
  if (family.length > 0) return new InvalidArgumentError(`Write ${family.join(' or ')}.`);
  return new InvalidArgumentError(`There is no command ${quoteSetting(word)}. The commands are ${names.join(', ')}.`);
}
