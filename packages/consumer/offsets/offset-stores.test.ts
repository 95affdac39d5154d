import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, utimesSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { buildSync } from 'esbuild';
import fc from 'fast-check';
import { until } from '../../../scripts/scenario';
import { MockCluster } from '../../../test-broker';
import { recordingConsumer } from '../push/push.fixture';
import { bodies } from '../group/group.fixture';
import { LocalFileOffsetStore } from './local-file-offset-store';
import { MemoryOffsetStore } from './memory-offset-store';

const root = mkdtempSync(join(tmpdir(), 'offsets-'));
const holderScript = join(root, 'holder.js');
const billing = { consumerGroup: 'billing', namespace: undefined };
const queue = { topic: 'orders', brokerName: 'broker-a', queueId: 0 };

// Users' disks hold these names and this text: they may never change.
const FOLDER = 'billing-f8ecc289bb90f63f';
const VERSION_1 = `{"version":1,"offsets":[
{"topic":"orders","brokerName":"broker-a","queueId":0,"offset":42},
{"topic":"orders","brokerName":"broker-a","queueId":1,"offset":9007199254740991}
]}
`;

let directory;
let stores;
let children;
const inFolder = (name) => join(directory, FOLDER, name);

beforeAll(() => {
  const entryPoints = [join(__dirname, 'offset-holder.fixture.ts')];
  buildSync({ entryPoints, bundle: true, platform: 'node', outfile: holderScript });
});
beforeEach(() => {
  directory = mkdtempSync(join(root, 'case-'));
  stores = [];
  children = [];
});
afterEach(async () => {
  jest.restoreAllMocks();
  for (const child of children) child.kill('SIGKILL');
  await Promise.all(stores.map((store) => store.close()));
});
afterAll(() => rmSync(root, { recursive: true, maxRetries: 5 }));

async function open(owner = billing) {
  const store = new LocalFileOffsetStore({ directory });
  stores.push(store);
  await store.open(owner);
  return store;
}

function plant(content) {
  mkdirSync(inFolder(''));
  writeFileSync(inFolder('slot-0.json'), content);
}

async function startHolder(offset, mode, where = directory, env = {}) {
  const child = spawn(process.execPath, [holderScript, where, offset, mode], {
    stdio: ['ignore', 'pipe', 'inherit'],
    env,
  });
  children.push(child);
  const exited = once(child, 'exit');
  await once(child.stdout, 'data');
  return { child, exited };
}

test('both stores give the last offset written for each queue, the file store after a restart too', async () => {
  const queues = [queue, { ...queue, queueId: 1 }, { ...queue, topic: 'Orders' }, { ...queue, brokerName: '"\n世@#' }];
  const entry = fc.record({ queue: fc.constantFrom(...queues), offset: fc.maxSafeNat() });
  let run = 0;
  await fc.assert(
    fc.asyncProperty(fc.array(fc.array(entry, { maxLength: 3 })), async (batches) => {
      const owner = { consumerGroup: `run-${run++}`, namespace: undefined };
      const [memory, file] = [new MemoryOffsetStore(), await open(owner)];
      await Promise.all([...batches.flatMap((batch) => [memory.write(batch), file.write(batch)]), file.close()]);
      await file.open(owner);
      const expected = queues.map((one) => batches.flat().findLast((written) => written.queue === one)?.offset);
      for (const store of [memory, file]) expect(queues.map((one) => store.read(one))).toEqual(expected);
      await file.close();
    }),
    { seed: 6, numRuns: 10 },
  );
});

test.each([
  ['as it was written', VERSION_1],
  ['as a Windows editor saves it', `\ufeff${VERSION_1.replaceAll('\n', '\r\n')}`],
])('a version 1 file opens %s, and is written back in the same form', async (_, content) => {
  plant(content);
  const store = await open();
  expect([0, 1, 2].map((queueId) => store.read({ ...queue, queueId }))).toEqual([42, 2 ** 53 - 1, undefined]);
  await store.write([{ queue, offset: 43 }]);
  const withoutLandmarks = readFileSync(inFolder('slot-0.json'), 'utf8').replace(/,"landmark":\{.*?\}/g, '');
  expect(withoutLandmarks).toBe(VERSION_1.replace(':42', ':43'));
});

describe('a file of the first release, which has no landmarks', () => {
  const HOUR_MS = 3_600_000;
  let cluster;
  beforeEach(async () => (cluster = await MockCluster.start({ topics: { orders: 1 } })));
  afterEach(() => cluster.stop());

  const publish = (from, to) => cluster.publish(bodies(from, to).map((body) => ({ topic: 'orders', body })));

  function plantAt(savedAt) {
    plant(VERSION_1);
    utimesSync(inFolder('slot-0.json'), new Date(savedAt), new Date(savedAt));
  }

  /** Runs a member until it has had the last of 45 messages. */
  async function readToEnd() {
    const member = recordingConsumer({
      consumerGroup: 'billing',
      namesrvAddr: cluster.namesrvAddr,
      messageModel: 'BROADCASTING',
      offsetStore: new LocalFileOffsetStore({ directory }),
    });
    member.subscribe('orders');
    await member.start();
    await until(() => member.bodies().includes('44'));
    await member.shutdown();
    return { got: member.bodies(), faults: member.events.fault.map(({ code }) => code), last: member.seen.at(-1) };
  }

  test('goes on where it was, and gets landmarks without losing an entry', async () => {
    publish(0, 42);
    const savedAt = (Math.ceil(Date.now() / 1000) + 1) * 1000;
    plantAt(savedAt);
    cluster.advanceTime(HOUR_MS);
    publish(42, 45);
    const { last, ...outcome } = await readToEnd();
    expect(outcome).toEqual({ got: bodies(42, 45), faults: [] });
    const { storeTimestamp, storeHost } = last;
    const estimate = { offset: 2 ** 53 - 2, storeTimestamp: savedAt, estimated: true };
    expect(JSON.parse(readFileSync(inFolder('slot-0.json'), 'utf8'))).toEqual({
      version: 1,
      offsets: [
        { ...queue, offset: 45, landmark: { offset: 44, storeTimestamp, storeHost } },
        { ...queue, queueId: 1, offset: 2 ** 53 - 1, landmark: estimate },
      ],
    });
  });

  test('skips nothing in a queue that was filled just after the file was saved', async () => {
    plantAt(Date.now() - 1000);
    publish(0, 45);
    expect(await readToEnd()).toMatchObject({ got: bodies(0, 45), faults: ['QUEUE_RECREATED'] });
  });

  test('skips no older message either, even if the file has been written again since', async () => {
    publish(0, 10);
    plantAt(Date.now() + 1000);
    const store = await open();
    await store.write([{ queue: { ...queue, topic: 'other' }, offset: 1 }]);
    await store.close();
    cluster.advanceTime(HOUR_MS);
    publish(10, 45);
    const later = new Date(Date.now() + 2 * HOUR_MS);
    utimesSync(inFolder('slot-0.json'), later, later);
    expect(await readToEnd()).toMatchObject({ got: bodies(0, 45), faults: ['QUEUE_RECREATED'] });
  });

  test("repeats only the last seconds if the broker's clock is a little ahead", async () => {
    publish(0, 40);
    plantAt(Date.now() + 1000);
    cluster.advanceTime(10_000);
    publish(40, 45);
    expect(await readToEnd()).toMatchObject({ got: bodies(40, 45), faults: ['QUEUE_TRUNCATED'] });
  });
});

test.each([
  ['empty', '', 'OFFSET_FILE_DAMAGED'],
  ['cut short', VERSION_1.slice(0, 90), 'OFFSET_FILE_DAMAGED'],
  ['null', 'null', 'OFFSET_FILE_DAMAGED'],
  ['without offsets', '{"version":1}', 'OFFSET_FILE_DAMAGED'],
  ['negative', VERSION_1.replace('42', '-1'), 'OFFSET_FILE_DAMAGED'],
  ['past 2^53', VERSION_1.replace('991}', '993}'), 'OFFSET_FILE_DAMAGED'],
  ['with half a landmark', VERSION_1.replace('42', '42,"landmark":{"offset":41}'), 'OFFSET_FILE_DAMAGED'],
  ['newer', '{"version":2}', 'OFFSET_FILE_TOO_NEW'],
])('a file that is %s is named at every start, and left as it is', async (_, content, code) => {
  plant(content);
  const error = { code, message: expect.stringContaining(JSON.stringify(inFolder('slot-0.json'))) };
  await expect(open()).rejects.toMatchObject(error);
  await expect(open()).rejects.toMatchObject(error);
  expect(readFileSync(inFolder('slot-0.json'), 'utf8')).toBe(content);
});

test('a folder that cannot be written suggests MemoryOffsetStore', async () => {
  directory = join(holderScript, 'below-a-file');
  await expect(open()).rejects.toThrow(/below-a-file.*MemoryOffsetStore/);
});

test('a failed write is reported, and the next one saves its offsets too', async () => {
  const store = await open();
  mkdirSync(inFolder('slot-0.json'));
  await expect(store.write([{ queue, offset: 7 }])).rejects.toMatchObject({ code: 'OFFSET_STORE_FAILED' });
  rmSync(inFolder('slot-0.json'), { recursive: true });
  await store.write([]);
  await store.close();
  expect((await open()).read(queue)).toBe(7);
});

test('misuse is refused: a bad offset, a second consumer, a closed store', async () => {
  const store = await open();
  await expect(store.write([{ queue, offset: NaN }])).rejects.toThrow(/offsets\[0\].offset must be/);
  await expect(store.open(billing)).rejects.toThrow(/in use/);
  await store.close();
  expect(() => store.read(queue)).toThrow(/not open/);
  await expect(store.write([])).rejects.toThrow(/not open/);
});

test('every group has a folder of its own inside the directory, whatever its name and letter case', async () => {
  const owners = [['a'], ['A'], ['b', 'a'], ['a_b'], ['a|b'], ['..', '..'], ['../x'], ['NUL'], ['G'.repeat(300)]];
  for (const [consumerGroup, namespace] of owners) await (await open({ consumerGroup, namespace })).close();
  const names = readdirSync(directory);
  expect(new Set(names.map((name) => name.toLowerCase())).size).toBe(owners.length);
  for (const name of names) expect(name).toMatch(/^[\w-]{18,65}$/);
});

test('stores that start together take different slots, and a freed slot goes to the next', async () => {
  const first = await Promise.all([open(), open(), open()]);
  await Promise.all(first.map((store, offset) => store.write([{ queue, offset }])));
  await first[1].close();
  const next = await open();
  expect(next.read(queue)).toBe(1);

  await Promise.all([...first, next].map((store) => store.close()));
  const again = await Promise.all([open(), open(), open()]);
  expect(again.map((store) => store.read(queue)).sort()).toEqual([0, 1, 2]);
});

test('a process restarted at once after kill -9 gets its slot back, while a blocked one keeps its own', async () => {
  await startHolder(10, 'block');
  const { child, exited } = await startHolder(20, 'block');
  child.kill('SIGKILL');
  await exited;
  expect((await open()).read(queue)).toBe(20);
  expect(readFileSync(inFolder('slot-0.json'), 'utf8')).toContain('"offset":10');
});

test('an owner that lost its slot cannot write there, and moves on with a warning', async () => {
  const warn = jest.spyOn(process, 'emitWarning').mockImplementation(() => undefined);
  const store = await open();
  await store.write([{ queue, offset: 1 }]);
  // A successor's claim, since abandoned: whoever comes next deletes both.
  mkdirSync(inFolder('slot-0.claim-2'));
  utimesSync(inFolder('slot-0.claim-2'), 0, 0);
  const successor = await open();
  await successor.write([{ queue, offset: 2 }]);

  await store.write([{ queue: { ...queue, queueId: 1 }, offset: 3 }]);

  const offsetsIn = (name) => JSON.parse(readFileSync(inFolder(name), 'utf8')).offsets.map(({ offset }) => offset);
  expect(['slot-0.json', 'slot-1.json'].map(offsetsIn)).toEqual([[2], [1, 3]]);
  expect(warn).toHaveBeenCalledWith(expect.stringContaining('slot-1.json'), { code: 'ROCKETMQ_OFFSET_SLOT_LOST' });
});

test("a process's own SIGTERM handler gets to finish", async () => {
  const { child, exited } = await startHolder(10, 'write');
  child.kill('SIGTERM');
  expect(await exited).toEqual([0, null]);
  expect((await open()).read(queue)).toBe(0);
});

test('~ is the home folder, and an open store does not keep the process alive', async () => {
  const { exited } = await startHolder(42, 'leave', '~/state', { HOME: directory, USERPROFILE: directory });
  expect(await exited).toEqual([0, null]);
  expect(readFileSync(join(directory, 'state', FOLDER, 'slot-0.json'), 'utf8')).toContain('"offset":42');
});
