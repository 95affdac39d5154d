import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { MQAdmin } from 'rocketmq-remoting';
import { clientOptions, consume } from '../../packages/cli/cli.fixture';
import { collect } from '../../packages/producer/producer.fixture';
import { until, useCluster } from '../scenario';

const cluster = useCluster();
const BODIES = {
  single: 'single',
  large: 'large'.repeat(2000),
  delayed: 'delayed',
  'batch-1': 'same',
  'batch-2': 'same',
};
/** The first run downloads and builds the Go client. */
const TIMEOUT_MS = 600_000;

(process.env.TEST_GO ? test : test.skip)(
  "each message of Apache's Go producer keeps one id through a retry, a dead letter and a redrive",
  async () => {
    const [topic, group] = [await cluster.createTopic({ queues: 1 }), cluster.newGroup()];
    await promisify(execFile)('go', ['run', '.', cluster.namesrvAddr, topic], { cwd: __dirname });
    const seen = [];
    let isFailing = true;
    const listener = ([message]) => {
      seen.push(message);
      if (isFailing) throw new Error('no');
    };
    await using _ = await consume(cluster, group, topic, listener, { maxReconsumeTimes: 1 });
    await using admin = new MQAdmin(clientOptions(cluster));
    await until(async () => (await collect(admin.deadLetters(group))).length === 5);
    const msgIds = [...new Set(seen.map(({ msgId }) => msgId))];
    expect(msgIds).toHaveLength(5);

    isFailing = false;
    expect((await admin.redrive(group, { msgIds })).redriven).toHaveLength(5);
    await until(() => seen.length === 15);
    for (const [key, body] of Object.entries(BODIES)) {
      const deliveries = seen.filter(({ keys }) => keys.includes(key));
      const [{ msgId }] = deliveries;
      expect(deliveries.map((it) => it.toJSON())).toMatchObject(Array(3).fill({ msgId, body, topic, tags: 'go' }));
      for (const query of [{ key }, { id: msgId }]) {
        const { messages } = await admin.find(topic, query);
        expect(messages).toMatchObject([{ state: 'stored', message: { msgId } }]);
        expect(messages[0].copies.slice(-2).map(({ kind }) => kind)).toEqual(['dead', 'retry']);
      }
    }
    expect(await collect(admin.deadLetters(group))).toEqual([]);
  },
  TIMEOUT_MS,
);
