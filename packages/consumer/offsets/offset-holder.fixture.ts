/** A process that holds a slot: `directory offset mode`. It prints "ready" once it has stored the offset. */
import { writeSync } from 'node:fs';
import { LocalFileOffsetStore } from './local-file-offset-store';

const [directory, offset, mode] = process.argv.slice(2);
const queue = { topic: 'orders', brokerName: 'broker-a', queueId: 0 };
const store = new LocalFileOffsetStore({ directory });
let draining = false;
process.once('SIGTERM', () => (draining = true));

async function main() {
  await store.open({ consumerGroup: 'billing', namespace: undefined });
  await store.write([{ queue, offset: Number(offset) }]);
  writeSync(1, 'ready');
  if (mode === 'block') Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 60_000);
  if (mode !== 'write') return;
  for (let next = 1; !draining; next++) await store.write([{ queue, offset: Number(offset) + next }]);
  await store.write([{ queue, offset: 0 }]);
  await store.close();
}

void main();
