import { execFile } from 'node:child_process';
import { performance } from 'node:perf_hooks';
import { promisify } from 'node:util';
import type * as Package from 'rocketmq-remoting';
import type { Job, Measurement } from '../job';
import { serve } from './meter';

async function measure({ mode, group, namesrvAddr, topics: [topic = ''] }: Job): Promise<Measurement> {
  const result = (count: number, since: number): Measurement => {
    const elapsedMs = performance.now() - since;
    return { count, checksum: 0, elapsedMs, rssMb: process.memoryUsage.rss() / 1e6 };
  };
  const importing = performance.now();
  // eslint-disable-next-line @typescript-eslint/no-require-imports -- loading it is what is timed
  const { DefaultMQPushConsumer } = require('rocketmq-remoting') as typeof Package;
  if (mode === 'import') return result(0, importing);

  const starting = performance.now();
  const consumer = new DefaultMQPushConsumer({
    consumerGroup: group,
    namesrvAddr,
    consumeFromWhere: 'CONSUME_FROM_FIRST_OFFSET',
  });
  const first = new Promise<Measurement>((resolve) =>
    consumer.subscribe(topic, '*', () => resolve(result(1, starting))),
  );
  await consumer.start();
  return first.finally(() => consumer.shutdown());
}

async function measureInNewProcess(job: Job): Promise<Measurement> {
  const { stdout } = await promisify(execFile)(process.execPath, [__filename, JSON.stringify(job)]);
  return JSON.parse(stdout) as Measurement;
}

const [, , given] = process.argv;
if (given) void measure(JSON.parse(given) as Job).then((measurement) => console.log(JSON.stringify(measurement)));
else serve(measureInNewProcess);
