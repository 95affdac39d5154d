import type { FoundMessage, GroupDelivery, MessageCopy, TraceEvent } from '../../admin';
import { count, listNames } from '../../admin/diagnosis/finding';
import { InvalidArgumentError, quote } from '../../support/errors';
import { wallClock } from '../../support/time';
import { command, exclusive, ExitCode, windowFlags, withAdmin } from '../command';
import { messageLine, placeOf } from '../message-format';
import { formatTime, parseWindow } from '../times';

const MAX_TRACE_LINES = 12;

const STATES: Record<FoundMessage['state'], string> = {
  stored: 'is stored in the topic',
  delayed: 'is delayed, and not in the topic yet',
  recalled: 'was delayed, and has been recalled',
  half: 'is half of a transaction that is still open or was rolled back',
  abandoned: 'is half of a transaction that the broker has stopped checking',
  expired: 'was found only as a retry or a dead letter',
};

const DELIVERIES: Record<GroupDelivery['state'], string> = {
  waiting: 'not consumed yet',
  consumed: 'consumed',
  filtered: 'does not match its filter',
  retrying: 'being retried',
  dead: 'dead letter',
  discarded: 'dead letter, discarded',
};

const EVENTS: Record<TraceEvent['kind'], string> = {
  sent: 'sent',
  transactionEnded: 'transaction ended',
  consumeStarted: 'listener started',
  consumeEnded: 'listener ended',
};

export const find = command({
  name: 'find',
  args: 'TOPIC',
  summary: 'Find a message by key or id, and say what each group has done with it.',
  details:
    'It also finds delayed messages, open transactions, retries and dead letters. It exits with 1 if there is none.',
  flags: {
    key: { short: 'k', value: 'KEY', help: "one of the message's keys" },
    id: { short: 'i', value: 'ID', help: 'its msgId, or the offsetMsgId of any copy' },
    ...windowFlags,
    'trace-topic': { value: 'TOPIC', help: 'where clients send their traces (default: RMQ_SYS_TRACE_TOPIC)' },
  },
  examples: ['$0 find orders --key o-1', '$0 find orders --id 7F00000112AB18B4AAC2076C1E060001 --json'],
  async run(invocation) {
    const { args, flags, json, out } = invocation;
    const [[topic = ''], { key, id }] = [args, flags];
    exclusive({ '--key': key, '--id': id });
    if ((key ?? id) === undefined) throw new InvalidArgumentError('Say what to find: --key KEY or --id ID.');
    const options = { key, id, ...parseWindow(flags, wallClock()), traceTopic: flags['trace-topic'] };
    const work = withAdmin(invocation, (admin) => admin.find(topic, options));
    const result = await out.progress(work, () => 'Searching…');
    const { messages, truncated, unindexed } = result;
    if (json) await out.json(result);
    for (const [index, found] of json ? [] : messages.entries()) {
      await out.lines([...(index > 0 ? [''] : []), `${found.message.msgId} ${STATES[found.state]}.`]);
      const place = found.state === 'stored' ? placeOf(found.message) : found.message.messageQueue.brokerName;
      await out.write(`  ${messageLine(found.message, place)}`);
      await out.lines(detailLines(found));
    }
    if (truncated.length > 0)
      out.note(
        `The result is incomplete: ${listNames(truncated)} gave only the newest records. To see older ones, add --until.`,
      );
    if (unindexed.length > 0)
      out.note(`${listNames(unindexed)} could not be searched, because of messageIndexEnable=false.`);
    if (messages.length > 0) return ExitCode.OK;
    out.note(
      `No message of ${quote(topic)} has that ${key ? 'key. Letter case matters' : 'id'}. It may have expired, or be in another topic.`,
    );
    return ExitCode.FAILED;
  },
});

function detailLines({ message, copies, groups, trace }: FoundMessage): string[] {
  const dueAt = Number(message.properties.TIMER_OUT_MS);
  return [
    ...(dueAt > wallClock() ? [`  due   ${formatTime(dueAt)}`] : []),
    ...groups.map(({ group, state, failures, reason }) => {
      const details = [failures > 0 && count(failures, 'failure'), reason].filter(Boolean).join('; ');
      return `  group ${group}: ${DELIVERIES[state]}${details && ` (${details})`}`;
    }),
    ...copies.filter((copy) => copy.message !== message).map(copyLine),
    ...(trace.length > MAX_TRACE_LINES
      ? [`  trace ${count(trace.length - MAX_TRACE_LINES, 'earlier event')} left out; --json has all`]
      : []),
    ...trace
      .slice(-MAX_TRACE_LINES)
      .map(
        ({ time, kind, group, host, outcome }) =>
          `  trace ${formatTime(time)} ${EVENTS[kind]} in ${group} at ${host}${outcome ? `: ${outcome}` : ''}`,
      ),
  ];
}

function copyLine({ kind, group, message }: MessageCopy): string {
  const what = group === undefined ? kind : `${kind === 'delayed' ? 'delayed retry' : kind} of ${group}`;
  return `  copy  ${formatTime(message.storeTimestamp)} ${what}, in ${message.messageQueue.topic} at ${placeOf(message)}`;
}
