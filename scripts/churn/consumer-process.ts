/**
 * A member of several groups, on this client at its defaults. It writes the lines that member.ts reads, as
 * ChurnMember.java does.
 */
import { setTimeout as sleep } from 'node:timers/promises';
import { DefaultLitePullConsumer, DefaultMQPushConsumer, type MessageExt } from 'rocketmq-remoting';
import { HOT_KEY, HOT_WORK_MS, orderingKeyAt } from './keys';

const [namesrvAddr, groups = '', topic = '', mode, workMs, leaseMs, invisibleMs, slowJobs] = process.argv.slice(2);
const SAMPLE_MS = 5000;

/** Writes to a pipe are synchronous, so the line is out before the message counts as done. */
async function work(group: string, { keys, messageQueue, queueOffset }: MessageExt): Promise<void> {
  const at = Date.now();
  await sleep(mode === 'by-key' && orderingKeyAt(queueOffset) === HOT_KEY ? HOT_WORK_MS : Number(workMs));
  console.log(
    `done ${String(keys[0])} ${messageQueue.brokerName}/${messageQueue.queueId} ${queueOffset} ${at} ${group}`,
  );
}

function sample(): void {
  globalThis.gc?.();
  const resources = process.getActiveResourcesInfo();
  const count = (type: string): number => resources.filter((name) => name === type).length;
  console.log(`sample ${process.memoryUsage().heapUsed} ${count('TCPSocketWrap')} ${count('Timeout')}`);
}

function createConsumer(consumerGroup: string): DefaultLitePullConsumer | DefaultMQPushConsumer {
  const options = { namesrvAddr, consumerGroup };
  if (mode === 'lite-pull') return new DefaultLitePullConsumer({ ...options, autoCommit: false });
  const lease = mode === 'orderly-lease' && { orderlyLeaseMs: Number(leaseMs) };
  const pop = mode?.startsWith('pop') && ({ consumeMode: 'POP', invisibleTimeMs: Number(invisibleMs) } as const);
  const slow = mode === 'pop-slow' && { consumeConcurrency: Number(slowJobs) };
  const byKey = mode === 'by-key' && { orderingKey: ({ queueOffset }: MessageExt) => orderingKeyAt(queueOffset) };
  const consumeOrderly = mode === 'by-key' || mode?.startsWith('orderly');
  const consumer = new DefaultMQPushConsumer({ ...options, consumeOrderly, ...lease, ...byKey, ...pop, ...slow });
  consumer.registerMessageListener(([message]) => work(consumerGroup, message));
  return consumer;
}

async function poll(group: string, consumer: DefaultLitePullConsumer): Promise<void> {
  for await (const message of consumer) {
    await work(group, message);
    consumer.ack(message);
  }
}

async function join(group: string): Promise<void> {
  const consumer = createConsumer(group);
  consumer.subscribe(topic);
  consumer.on('fault', ({ code }) => console.log(`fault ${code}`));
  await consumer.start({ waitForCluster: true });
  // Nothing calls process.exit: the process has to end by itself.
  process.stdin.on('end', () => void consumer.shutdown());
  if (consumer instanceof DefaultLitePullConsumer) void poll(group, consumer);
}

async function main(): Promise<void> {
  await Promise.all(groups.split(',').map(join));
  console.log('ready');
  if (globalThis.gc) setInterval(sample, SAMPLE_MS).unref();
  process.stdin.resume();
}

void main();
