import { parseArgs, type ParseArgsConfig } from 'node:util';
import { NAME_PATTERN } from '../protocol/names';
import { InvalidArgumentError, quote } from '../support/errors';
import { closeMatch } from '../support/options';
import type { Command, Flags, Invocation } from './command';
import { connectionFlags, CREDENTIALS_HINT } from './connection';
import { commonFlags, ownFlags, PROGRAM, usageOf } from './help';

type Token = NonNullable<ReturnType<typeof parseArgs>['tokens']>[number];

function configOf(args: readonly string[], flags: Flags): ParseArgsConfig {
  const options = Object.entries(flags).map(([name, { value, short, multiple = false }]) => {
    return [name, { type: value ? 'string' : 'boolean', multiple, ...(short && { short }) }] as const;
  });
  return { args: [...args], options: Object.fromEntries(options), allowPositionals: true };
}

/** Splits a line without refusing anything. */
export function tokensOf(line: readonly string[], flags: Flags): Token[] {
  return parseArgs({ ...configOf(line, flags), strict: false, tokens: true }).tokens;
}

/** Reads a command's options and the words after its name. */
export function parseLine(given: readonly string[], command: Command): { flags: Invocation['flags']; words: string[] } {
  const known: Flags = { ...ownFlags(command), ...commonFlags, ...(command.connects !== false && connectionFlags) };
  const line = resolveShortT(given, command, known);
  const seen = new Set<string>();
  for (const token of tokensOf(line, known)) {
    if (token.kind !== 'option') continue;
    const { name, rawName } = token;
    if (!Object.hasOwn(known, name) && Object.hasOwn(known, `${name}s`) && !known[`${name}s`]?.risky) {
      // People write --tag for --tags.
      return parseLine(line.with(token.index, `${rawName}s${token.inlineValue ? `=${token.value}` : ''}`), command);
    }
    if (!Object.hasOwn(known, name))
      throw new InvalidArgumentError(
        `${command.name} has no option ${quote(rawName)}. ${hintFor(name, command, known)}`,
      );
    if (seen.has(name) && known[name]?.value && !known[name].multiple) {
      throw new InvalidArgumentError(`--${name} is given twice, and takes one value.`);
    }
    seen.add(name);
  }
  try {
    const { values, positionals } = parseArgs(configOf(line, known));
    return { flags: values as Invocation['flags'], words: positionals.slice(command.name.split(' ').length) };
  } catch (cause) {
    throw new InvalidArgumentError((cause as Error).message.replaceAll('\n', ' '), { cause });
  }
}

function hintFor(name: string, command: Command, known: Flags): string {
  if (/secret|access|password|token/i.test(name)) return CREDENTIALS_HINT;
  const match = closeMatch(name, Object.keys(known));
  return match === undefined || known[match]?.risky
    ? `"${PROGRAM} ${command.name} --help" lists its options.`
    : `Did you mean --${match}?`;
}

/** `-t` is the topic in mqadmin, and the tags in `send` and `tail`. There it is the topic only when nothing else can be. */
function resolveShortT(line: readonly string[], command: Command, known: Flags): readonly string[] {
  const tokens = tokensOf(line, known);
  const options = tokens.filter((token) => token.kind === 'option');
  const flag = options.find(({ rawName, name }) => rawName === '-t' && name === 'tags');
  if (!flag || options.some(({ name }) => name === 'topic') || !line[flag.index]?.startsWith('-t')) return line;
  const [, first, second] = tokens.filter((token) => token.kind === 'positional');
  const takesBody = command.args.includes('BODY');
  if (!first || (takesBody && !second && !NAME_PATTERN.test(first.value)))
    return line.with(flag.index, flag.inlineValue ? `--topic=${flag.value}` : '--topic');
  if (!takesBody || second || first.index < flag.index) return line;
  throw new InvalidArgumentError(`-t could be the topic or the tag here. Write --topic or --tags.`);
}

/** Gives the command's arguments in order. `--group` and `--topic` fill their places, and the words fill the others. */
export function placeArguments(
  command: Command,
  flags: Invocation['flags'],
  words: readonly string[],
): Invocation['args'] {
  const rest = [...words];
  const names = command.args.split(' ').filter(Boolean);
  const args = names.flatMap((name) => {
    if (name.endsWith('...]')) return rest.splice(0);
    const flag: unknown = /GROUP|TOPIC/.test(name) ? flags[name.replace(/\W/g, '').toLowerCase()] : undefined;
    const value = typeof flag === 'string' ? flag : rest.shift();
    if (value === undefined && !name.startsWith('['))
      throw new InvalidArgumentError(`${name} is missing. ${usageOf(command)}`);
    return [value];
  });
  if (rest.length === 0) return args;
  throw new InvalidArgumentError(
    `There are too many arguments; put text that has spaces in quotes. ${usageOf(command)}`,
  );
}
