import { randomUUID } from 'node:crypto';
import { mqadmin } from '../cluster';
import { JavaPeer } from './peer';

const namesrvAddr = process.env.NAMESRV_ADDR;
const topic = `peer-${randomUUID()}`;
const message = { topic, body: 'é'.repeat(3000), tags: 't', keys: ['a', 'b'], properties: { ü: '世界' }, flag: 7 };

beforeAll(async () => {
  await mqadmin(namesrvAddr, ['updateTopic', '-c', 'DefaultCluster', '-t', topic, '-r', '1', '-w', '1']);
  await using sender = await JavaPeer.start({ namesrvAddr });
  for (const codec of ['ZLIB', 'LZ4', 'ZSTD']) await sender.send([{ ...message, shardingKey: 'k' }], { codec });
  await sender.send([message, message], { batch: true });
});

test.each(['push', 'orderly', 'broadcast', 'lite-pull'])(
  'in %s mode the Java peer reads what it sent, in every codec',
  async (mode) => {
    await using reader = await JavaPeer.start({ namesrvAddr });
    await reader.consume({ group: `${topic}-${mode}`, topic, mode });
    const messages = await reader.waitForMessages(5);
    expect(messages[0]).toMatchObject({ ...message, body: Buffer.from(message.body) });
    expect(new Set(messages.map(({ sysFlag }) => sysFlag & 0x700)).size).toBe(4);
    expect(await reader.assigned()).toContainEqual({ topic, brokerName: 'broker-a', queueId: 0 });
    await reader.stop();
  },
);
