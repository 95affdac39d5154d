import { PassThrough, Readable, Writable } from 'node:stream';
import { DefaultMQPushConsumer } from 'rocketmq-remoting';
import { main } from './main';

/** Starts a command line in this process. `stdout` and `stderr` grow as it runs, and `done` resolves at its end. */
export function launch(argv, { env = {}, input = [], isTTY = false, stdout } = {}) {
  const interrupt = new AbortController();
  const run = { bytes: Buffer.alloc(0), stdout: '', stderr: '', code: undefined, interrupt: () => interrupt.abort() };
  const write = (chunk, _, done) => {
    run.bytes = Buffer.concat([run.bytes, chunk]);
    run.stdout = run.bytes.toString();
    done();
  };
  const io = {
    env,
    stdin: Readable.from([input].flat().map((chunk) => Buffer.from(chunk))),
    stdout: stdout ?? Object.assign(new Writable({ write }), { isTTY }),
    stderr: new PassThrough().on('data', (chunk) => (run.stderr += chunk)),
    signal: interrupt.signal,
  };
  const done = main(argv, io).then(async (code) => {
    await new Promise(setImmediate);
    const lines = run.stdout.split('\n').slice(0, -1);
    return { ...run, code, lines, json: () => lines.map((line) => JSON.parse(line)) };
  });
  return Object.assign(run, { done });
}

let instances = 0;

/** For a client of a concurrent test, which shuts it down by itself. Its warnings go to `log`. */
export function clientOptions({ namesrvAddr }, log = []) {
  const keep = (fields, message) => log.push({ ...fields, message });
  const logger = { debug() {}, info() {}, warn: keep, error: keep };
  return { namesrvAddr, instanceName: `cli-${instances++}`, requestTimeoutMs: 20_000, logger };
}

/** A running push consumer for `await using`, which keeps the bodies that it is given in `seen`. */
export async function consume(
  cluster,
  consumerGroup,
  topic,
  listener = () => undefined,
  { selector, ...options } = {},
) {
  const [seen, log] = [[], []];
  const defaults = { consumerGroup, consumeFromWhere: 'CONSUME_FROM_FIRST_OFFSET', drainTimeoutMs: 100 };
  const consumer = new DefaultMQPushConsumer({ ...clientOptions(cluster, log), ...defaults, ...options });
  consumer.subscribe(topic, selector, (messages, context) => {
    seen.push(...messages.map(({ body }) => String(body)));
    return listener(messages, context);
  });
  await consumer.start();
  return Object.assign(consumer, { seen, log });
}

/** Runs a command line against a cluster, to its end. */
export function cli({ namesrvAddr }, argv, { env, ...options } = {}) {
  return launch(argv, { env: { NAMESRV_ADDR: namesrvAddr, ...env }, ...options }).done;
}
