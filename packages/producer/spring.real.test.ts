import { spawnJava } from '../../scripts/java';
import { until, useCluster } from '../../scripts/scenario';
import { pushConsumer, started, startProducer } from '../client/clients.fixture';

const cluster = useCluster();
/** They hold the Java clients 5.3.0 and 4.9.3. In 5.3.2, `request` stops waiting as soon as its message is stored. */
const STARTER = cluster.version === '5.5.1' ? '2.3.1' : '2.2.2';
const artifacts = [
  'org.springframework.boot:spring-boot-starter:2.7.18',
  `org.apache.rocketmq:rocketmq-spring-boot-starter:${STARTER}`,
  'com.google.code.gson:gson:2.11.0',
];
const lines = [];
let java, questions, events, sharedGroup;

beforeAll(async () => {
  [questions, events] = await Promise.all([1, 2].map(() => cluster.createTopic({ queues: 1, brokers: 2 })));
  sharedGroup = cluster.newGroup();
  const properties = {
    'rocketmq.name-server': cluster.namesrvAddr,
    'rocketmq.producer.group': sharedGroup,
    'rocketmq.producer.send-message-timeout': 20_000,
    'logging.level.root': 'ERROR',
    questions,
    events,
  };
  const args = Object.entries(properties).map(([name, value]) => `--${name}=${value}`);
  java = await spawnJava('SpringService', args, { artifacts });
  void (async () => {
    for await (const line of java.lines) lines.push(line);
  })();
}, 300_000);
afterAll(() => java?.stop());

const printed = (kind) => lines.filter((line) => line.startsWith(`{"${kind}"`)).map((line) => JSON.parse(line)[kind]);

async function tell(command) {
  const before = printed('result').length;
  java.child.stdin.write(`${JSON.stringify(command)}\n`);
  return until(
    () => printed('result')[before],
    () => `an answer after:\n${lines.join('\n')}`,
    90_000,
  );
}

test("a listener here answers Spring's sendAndReceive", async () => {
  const [topic, { namesrvAddr }] = [await cluster.createTopic({ brokers: 2 }), cluster];
  await using producer = await startProducer({ namesrvAddr });
  const listener = (request) => {
    const { id, note } = JSON.parse(request.body);
    return producer.reply(request, { body: JSON.stringify({ id, note: `Node saw ${note}` }) });
  };
  await using _consumer = await started(
    pushConsumer({ namesrvAddr, consumerGroup: cluster.newGroup() }, topic, { listener }),
  );
  for (const note of ['你好', 'compressed'.repeat(1000)]) {
    expect(await tell({ op: 'request', topic, order: { id: 1, note } })).toEqual({ id: 1, note: `Node saw ${note}` });
  }
});

test("Spring's reply listener answers requests from here, sent alone and sharing a request", async () => {
  await using producer = await startProducer({ namesrvAddr: cluster.namesrvAddr });
  const ask = async (order) => {
    const reply = await producer.request({ topic: questions, body: JSON.stringify(order) }, { timeoutMs: 60_000 });
    expect(JSON.parse(reply.body)).toEqual({ ...order, note: `Spring saw ${order.note}` });
  };
  await Promise.all(['你好', 'compressed'.repeat(1000)].map((note) => ask({ id: 0, note })));
  await Promise.all(Array.from({ length: 20 }, (_, id) => ask({ id, note: 'one of many' })));
});

test("in one group, each side's checker settles the other's transactions, and Spring reads what was committed", async () => {
  const checkTransaction = ({ body }) => (JSON.parse(body).note === 'from Spring' ? 'COMMIT' : 'UNKNOWN');
  await using producer = await startProducer({
    namesrvAddr: cluster.namesrvAddr,
    producerGroup: sharedGroup,
    checkTransaction,
  });
  const send = (id, note, outcome) =>
    producer.sendInTransaction({ topic: events, body: JSON.stringify({ id, note }) }, () => outcome);
  await Promise.all([send(1, 'no', 'UNKNOWN'), send(2, 'no', 'ROLLBACK'), send(3, 'yes', 'UNKNOWN'), send(4, 'yes')]);
  await tell({ op: 'transaction', topic: events, order: { id: 5, note: 'from Spring' } });
  const ids = () => [...new Set(printed('event').map(({ id }) => id))].sort();
  await until(
    () => ids().length >= 3,
    () => `three events, after ${ids()}`,
    60_000,
  );
  expect(ids()).toEqual([3, 4, 5]);
});

test('a Long keeps its digits on its way to Spring and back', async () => {
  await using producer = await startProducer({ namesrvAddr: cluster.namesrvAddr });
  for (const id of [2n ** 63n - 1n, -(2n ** 53n) - 1n]) {
    const reply = await producer.request({ topic: questions, json: { id, note: 'it' } }, { timeoutMs: 60_000 });
    expect(reply.json()).toEqual({ id, note: 'Spring saw it' });
  }
});
