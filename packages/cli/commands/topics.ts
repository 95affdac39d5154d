import type { CreateTopicOptions, TopicDescription, TopicOnBroker } from '../../admin';
import { count } from '../../admin/diagnosis/finding';
import { quote } from '../../support/errors';
import { command, DRY_RUN_NOTE, ExitCode, wholeNumber, withAdmin, yesFlag } from '../command';
import type { Output } from '../output';
import { formatTime } from '../times';

function accessOf({ readable, writable }: TopicOnBroker): string {
  if (readable) return writable ? 'read-write' : 'read-only';
  return writable ? 'write-only' : 'closed';
}

export const topics = command({
  name: 'topics',
  args: '',
  summary: 'List the topics.',
  flags: { all: { short: 'a', help: "also RocketMQ's own topics, and retry and dead-letter topics" } },
  examples: ['$0 topics', '$0 topics --all --json'],
  async run(invocation) {
    const { flags, json, out } = invocation;
    const list = await withAdmin(invocation, (admin) => admin.topics({ all: flags.all }));
    const rows = list.map(({ topic, brokers }) => [
      topic,
      brokers.reduce((sum, it) => sum + Math.max(it.readQueues, it.writeQueues), 0),
      [...new Set(brokers.map(accessOf))].join(','),
      brokers.map(({ brokerName }) => brokerName).join(','),
    ]);
    await out.list(json, list, ['TOPIC', 'QUEUES', 'ACCESS', 'BROKERS'], rows, 'There are no topics.');
    return ExitCode.OK;
  },
});

async function show(out: Output, { brokers, queues, groups }: TopicDescription): Promise<void> {
  const settings = brokers.map((it) => [it.brokerName, it.readQueues, it.writeQueues, accessOf(it)]);
  await out.table(['BROKER', 'READ QUEUES', 'WRITE QUEUES', 'ACCESS'], settings);
  await out.lines(['']);
  const rows = queues.map(({ brokerName, queueId, minOffset, maxOffset, lastStoredAt }) => [
    `${brokerName}:${queueId}`,
    minOffset,
    maxOffset,
    maxOffset - minOffset,
    lastStoredAt === undefined ? '-' : formatTime(lastStoredAt),
  ]);
  await out.table(['QUEUE', 'FIRST', 'END', 'MESSAGES', 'NEWEST'], rows);
  await out.lines(['', `Groups: ${groups.join(', ') || 'none'}`]);
}

export const topicCreate = command({
  name: 'topic create',
  args: 'TOPIC',
  summary: 'Create a topic on every master, or add queues to it.',
  flags: {
    queues: { short: 'q', value: 'N', help: 'queues on each broker (default: 8, or as many as it has)' },
    cluster: { short: 'c', value: 'NAME', help: 'whose brokers get it, when the name server knows several clusters' },
    type: { value: 'TYPE', help: 'the kind of message that a 5.x proxy lets in, such as FIFO (default: NORMAL)' },
  },
  examples: ['$0 topic create orders', '$0 topic create orders --queues 16'],
  async run(invocation) {
    const { args, flags, json, out } = invocation;
    const [topic = ''] = args;
    const queues = wholeNumber(flags.queues, '--queues', 1, 1024);
    const messageType = flags.type as CreateTopicOptions['messageType'];
    const work = withAdmin(invocation, async (admin) => {
      await admin.createTopic(topic, { queues, cluster: flags.cluster, messageType });
      return admin.describeTopic(topic);
    });
    const description = await out.progress(work, () => 'Waiting for the name server to list it…');
    const size = `${count(description.queues.length, 'queue')} on ${count(description.brokers.length, 'broker')}`;
    await (json ? out.json(description) : out.lines([`${quote(topic)} has ${size}.`]));
    return ExitCode.OK;
  },
});

export const topicDescribe = command({
  name: 'topic describe',
  args: 'TOPIC',
  summary: "Show a topic's settings, queues and groups.",
  flags: {},
  examples: ['$0 topic describe orders'],
  async run(invocation) {
    const { args, json, out } = invocation;
    const description = await withAdmin(invocation, (admin) => admin.describeTopic(args[0] ?? ''));
    await (json ? out.json(description) : show(out, description));
    return ExitCode.OK;
  },
});

export const topicDelete = command({
  name: 'topic delete',
  args: 'TOPIC',
  summary: 'Delete a topic and its messages.',
  details: 'Without --yes it only shows what would be deleted. A producer that still sends to it may create it again.',
  flags: yesFlag,
  examples: ['$0 topic delete orders', '$0 topic delete orders --yes'],
  async run(invocation) {
    const { args, flags, json, out } = invocation;
    const [[topic = ''], dryRun] = [args, !flags.yes];
    const description = await withAdmin(invocation, (admin) => admin.deleteTopic(topic, { dryRun }));
    if (json) return out.json({ dryRun, ...description }).then(() => ExitCode.OK);
    const messages = description.queues.reduce((sum, queue) => sum + queue.maxOffset - queue.minOffset, 0);
    const what = `${quote(topic)} with ${count(messages, 'message')}.`;
    if (dryRun) await show(out, description);
    await out.lines([dryRun ? `Would delete ${what} ${DRY_RUN_NOTE}` : `Deleted ${what}`]);
    return ExitCode.OK;
  },
});
