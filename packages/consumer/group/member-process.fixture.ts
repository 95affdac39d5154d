/** A member in a process of its own, so that a test can freeze or kill it. It prints each body and fault. */
import { DefaultMQPushConsumer } from '../..';

const { topic, blockMs = 0, ...options } = JSON.parse(process.argv[2]);
const quiet = { debug() {}, info() {}, warn() {}, error() {} };
const consumer = new DefaultMQPushConsumer({ logger: quiet, ...options });
consumer.on('fault', ({ code }) => console.log(JSON.stringify({ fault: code })));
consumer.subscribe(topic, '*', (messages) => {
  for (const { body } of messages) console.log(JSON.stringify({ body: Number(body.toString()) }));
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, blockMs);
});
void consumer.start();
