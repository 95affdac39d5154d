import assert from 'node:assert/strict';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { type Credentials, DefaultLitePullConsumer, DefaultMQProducer, type RPCHook } from 'rocketmq-remoting';
import { MockCluster } from 'rocketmq-remoting/testing';

async function main(secretFile: string): Promise<void> {
  await using mock = process.env.NAMESRV_ADDR ? undefined : await MockCluster.start();
  const namesrvAddr = mock?.namesrvAddr;
  const topic = `security-${Date.now()}`;

  const answers = new Map<number, number>();
  const rpcHook: RPCHook = {
    doBeforeRequest(_address, request) {
      request.ext.zone = 'eu-1';
    },
    doAfterResponse(_address, _request, { code }) {
      answers.set(code, (answers.get(code) ?? 0) + 1);
    },
  };
  await using producer = new DefaultMQProducer({ producerGroup: 'shop', namesrvAddr, rpcHook });
  await producer.start();
  await producer.send({ topic, body: 'hello' });
  assert.ok(answers.has(0));

  await using consumer = new DefaultLitePullConsumer({
    consumerGroup: 'billing',
    namesrvAddr,
    credentials: async () => JSON.parse(await readFile(secretFile, 'utf8')) as Credentials,
  });
  consumer.subscribe(topic);
  await consumer.start();
  const [message] = await consumer.poll(20_000);
  assert.equal(message?.body.toString(), 'hello');
  await consumer.commit();
}

// Stands in for a mounted secret. A cluster without ACL ignores credentials.
const folder = mkdtempSync(path.join(tmpdir(), 'security-example-'));
const file = path.join(folder, 'credentials.json');
writeFileSync(file, JSON.stringify({ accessKey: 'billing', secretKey: 'an example' }));
void main(file).finally(() => rmSync(folder, { recursive: true }));
