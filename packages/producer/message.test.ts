import fc from 'fast-check';
import { DefaultMQProducer } from 'rocketmq-remoting';
import { decodeProperties } from '../protocol/properties';
import { checkMessage } from './message';
import { newMessageId } from '../sending/message-id';
import { ShardList } from '../sending/publish-route';

const check = (fields) => checkMessage({ topic: 't', body: 'b', ...fields }, 1024, Date.now());

test.each([
  [{ tags: 'a\u0001b' }, /tags holds U\+0001 or U\+0002/],
  [{ keys: ['k\u0002DELAY\u00013'] }, /A key holds U\+0001/],
  [{ properties: { a: 'x\u0002TAGS\u0001y' } }, /property "a" holds U\+0001/],
  [{ properties: { 'a\u0001': 'x' } }, /name of a property holds/],
  [{ keys: 'a b' }, /free of spaces/],
  [{ keys: ['a', ''] }, /A key must be a string that is not empty/],
  [{ keys: null }, /A key must be a string/],
  [{ tags: 'a || b' }, /one tag/],
  [{ tags: ['a'] }, /tags must be a string.*an array/],
  [{ tags: ' a' }, /spaces at either end/],
  [{ tags: 'a\n' }, /spaces at either end/],
  [{ tags: '😀'.slice(0, 1) }, /half of a surrogate pair/],
  [{ body: 'a😀'.slice(0, 2) }, /half of a surrogate pair/],
  [{ properties: { TAGS: 'x' } }, /reserves the property "TAGS". Set the message's tags/],
  [{ properties: { TRAN_MSG: 'true' } }, /reserves the property "TRAN_MSG"/],
  [{ properties: { a: '' } }, /property "a" must be a string that is not empty/],
  [{ properties: { a: {} } }, /property "a" must be a string/],
  [{ properties: new Map([['a', 'b']]) }, /plain object/],
  [{ properties: { a: '中'.repeat(11_000) } }, /over 31000 bytes/],
  [{ body: '' }, /body is empty/],
  [{ body: { id: 1 } }, /write json in place of body/],
  [{ body: '中'.repeat(400) }, /1200 bytes is over maxMessageSize/],
  [{ flag: 2 ** 31 }, /flag must be/],
  [{ delayLevel: -1 }, /delayLevel must be/],
  [{ delayMs: -1 }, /delayMs must be/],
  [{ delayMs: '30m' }, /delayMs must be a number/],
  [{ delayMs: 1_800_000_000_000 }, /use deliverAt/],
  [{ delayMs: 5, deliverAt: new Date() }, /both delayMs and deliverAt/],
  [{ deliverAt: 1_700_000_000 }, /not seconds/],
  [{ deliverAt: new Date(NaN) }, /valid Date/],
  [{ deliverAt: new Date(), delayLevel: 1 }, /both delayLevel and deliverAt/],
  [{ shardingKey: {} }, /shardingKey must be a string/],
  [{ shardingKey: 'a\u0002' }, /shardingKey holds U\+0001/],
  [{ shardingKey: 2 ** 60 }, /pass a bigint or a string/],
  [{ keys: [NaN] }, /a finite number/],
  [{ tag: 'a' }, /Write tags/],
  [{ shardKey: 'a' }, /shardingKey/],
])('%j is refused with its cause', (fields, message) => {
  expect(() => check(fields)).toThrow(message);
});

test('any text is either refused, or read back as exactly the fields that were given', () => {
  const unit = fc.constantFrom(...'abcdefgh中😀 |\u0001\u0002', '\ud800', 'DELAY');
  const text = fc.string({ unit, minLength: 1, maxLength: 3 });
  const fields = fc.record({
    tags: text,
    keys: fc.array(text, { minLength: 1, maxLength: 2 }),
    properties: fc.dictionary(text, text, { maxKeys: 2 }),
  });
  let accepted = 0;
  const holds = (given) => {
    let checked;
    try {
      checked = check(given);
    } catch (error) {
      return expect(error.code).toBe('INVALID_ARGUMENT');
    }
    accepted++;
    const { KEYS, ...rest } = decodeProperties(Buffer.from(checked.properties).toString());
    expect(KEYS.split(' ')).toEqual(given.keys);
    expect(rest).toEqual({ ...given.properties, TAGS: given.tags, UNIQ_KEY: checked.msgId });
  };
  fc.assert(fc.property(fields, holds), { seed: 7, numRuns: 1000 });
  expect(accepted).toBeGreaterThan(50);
});

test('a view of a larger buffer sends only its own bytes', () => {
  expect([...check({ body: new Uint8Array([1, 2, 3, 4]).subarray(1, 3) }).body]).toEqual([2, 3]);
});

test('ids hold the time as Java reads it, and do not repeat when the clock steps back', () => {
  const time = new Date(2031, 4, 2).getTime();
  const first = newMessageId(time);
  expect(first).toMatch(/^[0-9A-F]{32}$/);
  expect(parseInt(first.slice(20, 28), 16)).toBe(time - new Date(2031, 4).getTime());
  for (let i = 0; i < 0xffff; i++) newMessageId(time + 1);
  expect(newMessageId(time)).not.toBe(first);
});

test('a broker that leaves the route keeps its place among the shards for five minutes', () => {
  const [a, b] = ['a', 'b'].map((brokerName) => ({ topic: 't', brokerName, queueId: 0 }));
  const shards = new ShardList();
  const after = (live, minutes) => (shards.update(live, minutes * 60_000), shards.queues);
  expect(after([a, b], 0)).toEqual([a, b]);
  expect(after([b], 1)).toEqual([a, b]);
  expect(after([a, b], 4)).toEqual([a, b]);
  expect(after([b], 7)).toEqual([a, b]);
  expect(after([b], 12)).toEqual([b]);
});

test('wrong options and calls in the wrong state are refused', async () => {
  const options = { producerGroup: 'shop', namesrvAddr: '127.0.0.1:1' };
  expect(() => new DefaultMQProducer({ namesrvAddr: '127.0.0.1:1' })).toThrow(/producerGroup must be/);
  expect(() => new DefaultMQProducer({ ...options, sendMsgTimeout: 1 })).toThrow(/Write sendMsgTimeoutMs/);
  const producer = new DefaultMQProducer(options);
  const message = { topic: 't', body: 'b' };
  await expect(producer.send(message)).rejects.toThrow(/CREATE_JUST/);
  await producer.start();
  await expect(producer.start()).rejects.toThrow(/RUNNING/);
  await expect(producer.send({ ...message, topic: 'a b' })).rejects.toThrow(/topic must be/);
  await producer.shutdown();
  await expect(producer.send(message)).rejects.toThrow(/SHUTDOWN_ALREADY/);
});
