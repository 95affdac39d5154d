/** One member of a group, on this client at its defaults. It speaks the lines that member.ts reads, as ChurnMember.java does. */
import { setTimeout as sleep } from 'node:timers/promises';
import { DefaultLitePullConsumer, DefaultMQPushConsumer, type MessageExt } from 'rocketmq-remoting';

const [namesrvAddr, consumerGroup = '', topic = '', mode, workMs] = process.argv.slice(2);
const SAMPLE_MS = 5000;

/** Writes to a pipe are synchronous, so the line is out before the message counts as done. */
async function work({ keys, messageQueue, queueOffset }: MessageExt): Promise<void> {
  const at = Date.now();
  await sleep(Number(workMs));
  console.log(`done ${String(keys[0])} ${messageQueue.brokerName}/${messageQueue.queueId} ${queueOffset} ${at}`);
}

function sample(): void {
  globalThis.gc?.();
  const resources = process.getActiveResourcesInfo();
  const count = (type: string): number => resources.filter((name) => name === type).length;
  console.log(`sample ${process.memoryUsage().heapUsed} ${count('TCPSocketWrap')} ${count('Timeout')}`);
}

async function main(): Promise<void> {
  const options = { namesrvAddr, consumerGroup };
  const consumer =
    mode === 'lite-pull'
      ? new DefaultLitePullConsumer({ ...options, autoCommit: false })
      : new DefaultMQPushConsumer({ ...options, consumeOrderly: mode === 'orderly' });
  consumer.subscribe(topic);
  consumer.on('fault', ({ code }) => console.log(`fault ${code}`));
  if (consumer instanceof DefaultMQPushConsumer) consumer.registerMessageListener(([message]) => work(message));
  await consumer.start({ waitForCluster: true });
  console.log('ready');
  if (globalThis.gc) setInterval(sample, SAMPLE_MS).unref();
  // Nothing calls process.exit: the process has to end by itself.
  process.stdin.resume().on('end', () => void consumer.shutdown());
  if (!(consumer instanceof DefaultLitePullConsumer)) return;
  for await (const message of consumer) {
    await work(message);
    consumer.ack(message);
  }
}

void main();
