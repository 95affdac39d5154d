import { execFile } from 'node:child_process';
import path from 'node:path';
import { promisify } from 'node:util';
import { MQAdmin } from 'rocketmq-remoting';
import { MockCluster } from 'rocketmq-remoting/testing';
import { RequestCode, until } from '../../scripts/scenario';
import * as readers from '../protocol/bodies-checked';
import { decodeFrame } from '../remoting/command';
import { frameOf } from '../remoting/server.fixture';
import { pushConsumer, started } from './clients.fixture';

test('replies past the limits are refused, and the largest within them are read, in a heap of 256 MB', async () => {
  const args = ['--max-old-space-size=256', '--import', 'tsx', path.join(__dirname, 'large-replies.fixture.ts')];
  const { stdout } = await promisify(execFile)(process.execPath, args, { timeout: 110_000 });
  expect(stdout.trim().split('\n')).toEqual([
    'too many queues: LIMIT_EXCEEDED',
    'most queues: 10000',
    'too many objects: LIMIT_EXCEEDED',
    'too many values: LIMIT_EXCEEDED',
    'too many references: LIMIT_EXCEEDED',
    ...['values', 'arrays', 'maps', 'integer keys', 'small integer keys'].map((kind) => `most ${kind}: 1`),
  ]);
}, 120_000);

test('a header of over 1 MiB is refused before it is parsed', () => {
  const frame = frameOf({ code: 0, remark: 'x'.repeat(2 ** 20) }, 1);
  expect(() => decodeFrame(frame.subarray(4))).toThrow('A frame header is over 1048576 bytes.');
});

const QUEUE = '{"topic":"t","brokerName":"b","queueId":0}';
const BROKER = '{"brokerName":"b","brokerAddrs":{"0":"a:1"}}';

test.each([
  [
    'readRoute',
    `{"brokerDatas":[${BROKER}],"queueDatas":[{"brokerName":"b","perm":6,"readQueueNums":1,"writeQueueNums":1}]}`,
  ],
  ['readClusterInfo', `{"brokerAddrTable":{"b":${BROKER}},"clusterAddrTable":{"c":["b"]}}`],
  ['readMembers', '{"consumerIdList":["a"]}'],
  ['readConnections', '{"connectionSet":[{"clientId":"a"}],"subscriptionTable":{"b":{"topic":"t"}}}'],
  ['readLockReply', `{"lockOKMQSet":[${QUEUE}]}`],
  ['readConsumeStats', `{"offsetTable":{${QUEUE}:{"brokerOffset":1,"consumerOffset":0}}}`],
  ['readRunningInfo', '{"properties":{},"subscriptionSet":[{"topic":"t"}]}'],
])('%s refuses a body in which any field that is needed is missing or of another type', (name, body) => {
  const read = (text) => readers[name](Buffer.from(text));
  expect(read(body)).toBeDefined();
  const renamed = [...body.matchAll(/"\w{2,}":/g)].map(
    ({ index }) => `${body.slice(0, index + 1)}x${body.slice(index + 1)}`,
  );
  const retyped = [...body.matchAll(/(?<=[:[])("[^"]*"|\d)(?=[,}\]])/g)].map(
    ({ index, 0: value }) => `${body.slice(0, index)}null${body.slice(index + value.length)}`,
  );
  for (const text of ['null', '[]', '{}', ...renamed, ...retyped])
    expect(() => read(text)).toThrow(expect.objectContaining({ code: 'PROTOCOL_VIOLATION' }));
});

test('a subscription without a topic in the group list is refused, and the members go on', async () => {
  await using cluster = await MockCluster.start({ topics: { orders: 2 } });
  const body = Buffer.from('{"connectionSet":[],"subscriptionTable":{"orders":{"subString":"*"}}}');
  let asked = 0;
  cluster.intercept(RequestCode.GET_CONSUMER_CONNECTION_LIST, ({ reply }) => void (reply({ code: 0, body }), asked++));
  const options = { namesrvAddr: cluster.namesrvAddr, consumerGroup: 'billing' };
  await using one = await started(pushConsumer({ ...options, instanceName: 'one' }, 'orders'));
  await using two = await started(pushConsumer({ ...options, instanceName: 'two' }, 'orders'));
  await until(() => asked >= 2);
  await using admin = new MQAdmin({ namesrvAddr: cluster.namesrvAddr });
  await expect(admin.members('billing')).rejects.toMatchObject({ code: 'PROTOCOL_VIOLATION' });
  expect([one, two].map((member) => member.status().ready)).toEqual([true, true]);
});
