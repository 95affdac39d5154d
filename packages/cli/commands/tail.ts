import type { MessageExt } from '../../protocol/message-ext';
import { MessageSelector } from '../../protocol/selector';
import { quote } from '../../support/errors';
import { wallClock } from '../../support/time';
import { command, exclusive, ExitCode, wholeNumber, withAdmin } from '../command';
import { bodyText, messageLine, placeOf } from '../message-format';
import { printable } from '../output';
import { QueueFilter } from '../queue-filter';
import { formatTime, parsePosition } from '../times';

const NEWLINE = 0x0a;

const FORMATS = {
  line: (messages) => {
    let text = '';
    for (const message of messages) text += messageLine(message, placeOf(message));
    return text;
  },
  json: (messages) => messages.map((message) => printable(JSON.stringify(message)) + '\n').join(''),
  shownBody: (messages) => messages.map(({ body }) => printable(bodyText(body)) + '\n').join(''),
  rawBody: (messages) => {
    const bytes = Buffer.allocUnsafe(messages.reduce((size, { body }) => size + body.length + 1, 0));
    let at = 0;
    for (const { body } of messages) {
      bytes.set(body, at);
      at = bytes.writeUInt8(NEWLINE, at + body.length);
    }
    return bytes;
  },
} satisfies Record<string, (messages: readonly MessageExt[]) => string | Buffer>;

export const tail = command({
  name: 'tail',
  args: 'TOPIC',
  summary: "Print a topic's messages, without joining or moving any group.",
  details: 'Each line has the time stored, BROKER:QUEUE@OFFSET, tag, keys and body. Order holds within a queue.',
  flags: {
    from: { value: 'TIME', help: 'begin, end (default), a time, or a span back from now such as 15m' },
    offset: { value: 'N', help: 'start at this offset of each queue' },
    queue: { short: 'q', value: '[BROKER:]ID', multiple: true, help: 'read only this queue; may be repeated' },
    tags: { short: 't', value: 'TAGS', help: "only messages with one of these tags, as in 'a || b'" },
    sql: { value: 'CONDITION', help: 'only messages whose properties satisfy this SQL92 condition' },
    count: { short: 'c', value: 'N', help: 'stop after this many messages' },
    'no-follow': { help: 'stop at the present end, and by default start at the beginning' },
    body: { short: 'b', help: 'print bodies alone: their exact bytes, unless to a terminal' },
  },
  examples: [
    '$0 tail orders',
    "$0 tail orders --from 15m --tags 'paid || refunded'",
    '$0 tail orders --queue broker-a:3 --offset 1200 --count 1 --json',
    '$0 tail orders --no-follow --body > orders.txt',
  ],
  async run(invocation) {
    const { args, flags, json, out, signal } = invocation;
    const [topic = ''] = args;
    exclusive({ '--from': flags.from, '--offset': flags.offset });
    exclusive({ '--tags': flags.tags, '--sql': flags.sql });
    exclusive({ '--body': flags.body, '--json': json || undefined });
    const follow = !flags['no-follow'];
    const offset = wholeNumber(flags.offset, '--offset', 0);
    const position = parsePosition(flags.from ?? (follow ? 'end' : 'begin'), '--from', wallClock());
    const selector = flags.sql === undefined ? flags.tags : MessageSelector.bySql(flags.sql);
    const filter = flags.queue && new QueueFilter(flags.queue);
    const format = FORMATS[flags.body ? (out.isTerminal ? 'shownBody' : 'rawBody') : json ? 'json' : 'line'];
    let left = wholeNumber(flags.count, '--count', 1) ?? Infinity;

    return withAdmin(invocation, async (admin) => {
      const from = offset === undefined ? position : { offset };
      const batches = await admin
        .read(topic, { from, selector, queues: filter?.accepts, follow, signal })
        .finally(() => filter?.refuseUnknown());
      if (from instanceof Date) out.note(`Reading from ${formatTime(from)}.`);
      if (from === 'end' && follow)
        out.note(`Waiting for new messages on ${quote(topic)}. For older ones, add --from begin.`);
      for await (const messages of batches) {
        await out.write(format(messages.length > left ? messages.slice(0, left) : messages));
        if ((left -= messages.length) <= 0) break;
      }
      // Ctrl-C is the normal end when following. With --no-follow it means that the output is incomplete.
      if (!follow) signal.throwIfAborted();
      return ExitCode.OK;
    });
  },
});
