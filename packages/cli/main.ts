import { createRequire } from 'node:module';
import { InvalidArgumentError, toRocketMQError } from '../support/errors';
import { quoteSetting } from '../support/options';
import { parseLine, placeArguments, tokensOf } from './arguments';
import { type Command, ExitCode, type FlagValues, type Io } from './command';
import { dlqDiscard, dlqList, dlqRedrive } from './commands/dlq';
import { find } from './commands/find';
import { groups } from './commands/groups';
import { lag } from './commands/lag';
import { mock } from './commands/mock';
import { reset } from './commands/reset';
import { send } from './commands/send';
import { skip } from './commands/skip';
import { tail } from './commands/tail';
import { topicCreate, topicDelete, topicDescribe, topics } from './commands/topics';
import { why } from './commands/why';
import { connectionFlags, connectionHint, connectionWords, readConnection } from './connection';
import { commandHelp, commonFlags, nameFlags, PROGRAM, programHelp } from './help';
import { Output } from './output';

export const COMMANDS: readonly Command[] = [
  why,
  lag,
  find,
  tail,
  send,
  skip,
  reset,
  dlqList,
  dlqRedrive,
  dlqDiscard,
  topics,
  topicCreate,
  topicDescribe,
  topicDelete,
  groups,
  mock,
];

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
  const tokens = tokensOf(line, { ...connectionFlags, ...commonFlags, ...nameFlags });
  const words = tokens.flatMap((token) => (token.kind === 'positional' ? token.value.toLowerCase() : []));
  const command = COMMANDS.find(({ name }) => name.split(' ').every((word, index) => word === words[index]));
  if (!command) {
    if (asksHelp || line.includes('--help') || line.includes('-h')) return print(programHelp(COMMANDS));
    if (words[0] !== undefined) throw unknownCommand(words[0]);
    for (const text of programHelp(COMMANDS)) out.note(text);
    return ExitCode.USAGE;
  }

  const { flags, words: rest } = parseLine(line, command);
  if (asksHelp || flags.help) return print(commandHelp(command));
  const args = placeArguments(command, flags, rest);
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
    connectionWords: connectionWords(shared),
  });
}

function unknownCommand(word: string): InvalidArgumentError {
  const names = COMMANDS.map(({ name }) => name);
  const family = names.filter((name) => name.startsWith(`${word} `));
  if (family.length > 0) return new InvalidArgumentError(`Write ${family.join(' or ')}.`);
  return new InvalidArgumentError(`There is no command ${quoteSetting(word)}. The commands are ${names.join(', ')}.`);
}
