import { createReadStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import { addAbortSignal, Readable } from 'node:stream';
import { finished } from 'node:stream/promises';
import { DefaultMQProducer, type MessageFields, type SendResult } from '../../producer';
import { producerRules } from '../../producer/producer-options';
import { InvalidArgumentError, quote, RocketMQError } from '../../support/errors';
import { closeMatch } from '../../support/options';
import { wallClock } from '../../support/time';
import { command, exclusive, ExitCode, type Invocation, wholeNumber, withAdmin } from '../command';
import { type Line, readLines } from '../lines';
import { parseTime } from '../times';

const MAX_BODY_BYTES = producerRules.maxMessageSize.fallback;
/** Nothing but opening brackets, or those and a quoted name on a line that breaks off. */
const OPENS_JSON = /^\s*[[{][\s[{]*(".*[,[{]\s*)?$/;

type Bodies = AsyncIterable<readonly Body[]> | Iterable<readonly Body[]>;
type Body = Line | { readonly number?: undefined; readonly text: string | Buffer };

export const send = command({
  name: 'send',
  args: 'TOPIC [BODY]',
  summary: 'Send BODY, or each line of a file or of standard input.',
  details:
    'Blank lines, line endings and byte-order marks are left out. Lines keep their order only with --sharding-key.',
  flags: {
    file: { short: 'f', value: 'FILE', help: 'read this file instead of standard input' },
    whole: { help: 'send all of the input as one message, byte for byte' },
    encoding: { value: 'NAME', help: 'what the lines are written in (default: utf-8); they are sent as UTF-8' },
    tags: { short: 't', value: 'TAG', help: "the messages' tag" },
    key: { short: 'k', value: 'KEY', multiple: true, help: 'a key to look them up by; may be repeated' },
    property: { short: 'p', value: 'NAME=VALUE', multiple: true, help: 'a property; may be repeated' },
    'sharding-key': { value: 'KEY', help: "send them all to this key's queue, in order" },
    'delay-level': { value: 'N', help: 'delay them by this level, 1 to 18' },
    create: { help: 'let the broker create the topic if it does not exist', risky: true },
    'deliver-at': { value: 'TIME', help: 'delay them until a time, or for a span such as 15m (RocketMQ 5)' },
  },
  examples: [
    `$0 send orders '{"id":1}' --tags paid --key o-1`,
    '$0 send orders --file orders.jsonl',
    '$0 send images --file photo.jpg --whole',
    'seq 1000 | $0 send numbers --sharding-key all',
  ],
  async run(invocation) {
    const { args, flags } = invocation;
    const [topic = '', body] = args;
    exclusive({ BODY: body, '--file': flags.file });
    exclusive({ '--whole': flags.whole, '--encoding': flags.encoding });
    const deliverAt = flags['deliver-at'];
    const template = {
      topic,
      tags: flags.tags,
      keys: flags.key,
      properties: flags.property && readProperties(flags.property),
      shardingKey: flags['sharding-key'],
      delayLevel: wholeNumber(flags['delay-level'], '--delay-level', 0),
      deliverAt: deliverAt === undefined ? undefined : parseTime(deliverAt, '--deliver-at', 'ahead', wallClock()),
    };

    const producer = new DefaultMQProducer({ ...invocation.connection(), producerGroup: 'rocketmq-remoting-cli' });
    const bodies = body === undefined || body === '-' ? await openInput(invocation, flags) : [[{ text: body }]];
    if (!flags.create) await requireTopic(invocation, topic);
    await producer.start();
    await sendAll(invocation, producer, template, bodies).finally(() => producer.shutdown());
    return ExitCode.OK;
  },
});

/** A broker at default settings would create a misspelt topic, and the messages would reach nobody. */
async function requireTopic(invocation: Parameters<typeof withAdmin>[0], topic: string): Promise<void> {
  await withAdmin(invocation, async (admin) => {
    if (await admin.hasTopic(topic)) return;
    const names = await admin.topics().catch(() => []);
    const match = closeMatch(
      topic,
      names.map((it) => it.topic),
    );
    const advice = `${match === undefined ? '' : `Did you mean ${match}? `}To create it, run "topic create", or add --create.`;
    throw new RocketMQError(
      'TOPIC_NOT_FOUND',
      `The topic ${quote(topic)} does not exist, so nothing was sent. ${advice}`,
    );
  });
}

function readProperties(pairs: readonly string[]): Record<string, string> {
  const entries = pairs.map((pair) => {
    const at = pair.indexOf('=');
    if (at < 1) throw new InvalidArgumentError(`--property ${quote(pair)} is not NAME=VALUE.`);
    return [pair.slice(0, at).trim(), pair.slice(at + 1)] as const;
  });
  const [twice] = entries.find(([name], index) => entries.findIndex(([other]) => other === name) < index) ?? [];
  if (twice !== undefined)
    throw new InvalidArgumentError(`--property ${quote(twice)} is given twice, and takes one value.`);
  return Object.fromEntries(entries);
}

async function openInput(
  { stdin, interrupt, out }: Pick<Invocation, 'stdin' | 'interrupt' | 'out'>,
  { file = '-', whole, encoding = 'utf-8' }: { file?: string; whole?: boolean; encoding?: string },
): Promise<Bodies> {
  const open = (): Readable => addAbortSignal(interrupt, file === '-' ? stdin : createReadStream(file));
  if (file === '-' && stdin.isTTY) out.note('Type one message on each line, and Ctrl-D to end.');
  const info = file === '-' ? undefined : await stat(file).catch(() => null);
  if (info === null || info?.isDirectory())
    throw new InvalidArgumentError(`--file ${quote(file)} is not a file that can be read.`);
  if (whole) return [[{ text: await readWhole(open()) }]];
  const lines = (): AsyncGenerator<Line[]> =>
    refuseFragments(readLines(open(), encoding, MAX_BODY_BYTES), /\.(nd)?jsonl?$/i.test(file));
  // A fault on the last line must not leave the file half sent. A pipe can be read only once.
  if (info?.isFile()) await finished(Readable.from(lines()).resume());
  return lines();
}

/** Pieces of a JSON document that is spread over several lines would each fail in every consumer. */
async function* refuseFragments(groups: AsyncIterable<Line[]>, namedJson: boolean): AsyncGenerator<Line[]> {
  let first: Line | undefined;
  for await (const group of groups) {
    first ??= group[0];
    const bad = group.find((line) => (namedJson ? !isJson(line.text) : line === first && OPENS_JSON.test(line.text)));
    if (bad) {
      const advice = "To send one document, add --whole. To send an array's items, pipe it through jq -c '.[]'.";
      throw new InvalidArgumentError(`Line ${bad.number} is not a whole JSON value: ${quote(bad.text, 60)}. ${advice}`);
    }
    yield group;
  }
}

function isJson(text: string): boolean {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

async function readWhole(source: AsyncIterable<Buffer>): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of source) {
    chunks.push(chunk);
    if ((size += chunk.length) > MAX_BODY_BYTES) {
      throw new InvalidArgumentError(`The input is over the ${MAX_BODY_BYTES} bytes that a message can hold.`);
    }
  }
  return Buffer.concat(chunks);
}

async function sendAll(
  { out, json }: Pick<Invocation, 'out' | 'json'>,
  producer: DefaultMQProducer,
  template: MessageFields,
  bodies: Bodies,
): Promise<void> {
  let sent = 0;
  let last: SendResult | undefined;
  const work = async (): Promise<void> => {
    for await (const group of bodies) {
      const outcomes = await Promise.allSettled(group.map(({ text }) => producer.send({ ...template, body: text })));
      const results = outcomes.flatMap((it, i) =>
        it.status === 'fulfilled' ? { line: group[i]?.number, ...it.value } : [],
      );
      sent += results.length;
      last = results.at(-1) ?? last;
      if (json) await out.lines(results.map((result) => JSON.stringify(result)));
      const failure = outcomes.find((it) => it.status === 'rejected');
      if (!failure) continue;
      if (sent > 0) out.note(`Not sent: ${unsent(group, outcomes)}.`);
      throw failure.reason;
    }
  };
  try {
    await out.progress(work(), () => `Sent ${sent}…`);
  } catch (error) {
    if (sent > 0) out.note(`It stopped after sending ${sent} messages.`);
    throw error;
  }
  if (!last) throw new InvalidArgumentError('The input has no line that is not blank, so nothing was sent.');
  const { msgId, messageQueue, queueOffset } = last;
  const delayed = template.deliverAt !== undefined || Boolean(template.delayLevel);
  const place = `${messageQueue.brokerName}:${messageQueue.queueId}${delayed ? ', delayed' : `@${queueOffset}`}`;
  if (!json) await out.lines([sent === 1 ? `Sent ${msgId} to ${place}.` : `Sent ${sent} messages.`]);
}

/** Such as `lines 3-7, 9 and all after 12`. */
function unsent(group: readonly Body[], outcomes: readonly PromiseSettledResult<unknown>[]): string {
  const runs: [from: number, to: number][] = [];
  group.forEach(({ number = 0 }, index) => {
    if (outcomes[index]?.status !== 'rejected') return;
    const run = outcomes[index - 1]?.status === 'rejected' ? runs.at(-1) : undefined;
    if (run) run[1] = number;
    else runs.push([number, number]);
  });
  const list = runs.map(([from, to]) => (from === to ? from : `${from}-${to}`)).join(', ');
  return `lines ${list} and any after ${group.at(-1)?.number ?? 0}`;
}
