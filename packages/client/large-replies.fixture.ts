// Asks a name server of its own for routes that are too large or just within the limits, and prints each outcome.
import { DefaultLitePullConsumer } from '..';
import { serveFrames } from '../remoting/server.fixture';

const repeated = (item, count) => `[${`${item},`.repeat(count - 1)}${item}]`;

function route(brokers, queues, extra = '0') {
  const queueDatas = Array.from({ length: brokers }, (_, index) => ({
    brokerName: `b${index}`,
    perm: 6,
    readQueueNums: queues,
    writeQueueNums: queues,
  }));
  return `{"extra":${extra},"brokerDatas":[],"queueDatas":${JSON.stringify(queueDatas)}}`;
}

const bodies = {
  'too many queues': () => route(100, 65_536),
  'most queues': () => route(100, 100),
  'too many objects': () => repeated('{}', 5_000_000),
  'too many values': () => repeated('0', 5_000_000),
  'too many references': () => `[${repeated('0', 10_000)},${repeated('{"$ref":"$[0]"}', 10_000)}]`,
  'most values': () => route(1, 1, repeated('{"a":"text","b":0.5,"c":"text","d":0.5}', 199_000)),
  'most arrays': () => route(1, 1, repeated('[0]', 199_000)),
  'most maps': () => route(1, 1, repeated('{{}:0}', 99_000)),
  'most integer keys': () => route(1, 1, repeated('{1000:0}', 199_000)),
  'most small integer keys': () => route(1, 1, repeated('{9:0}', 199_000)),
};

async function main() {
  for (const [name, body] of Object.entries(bodies)) {
    await using server = await serveFrames(() => ({ code: 0, body: Buffer.from(body()) }));
    const options = { consumerGroup: 'g', namesrvAddr: server.address, requestTimeoutMs: 50_000 };
    const queues = new DefaultLitePullConsumer(options).fetchMessageQueues('t');
    console.log(
      `${name}: ${await queues.then(
        ({ length }) => length,
        ({ code }) => code,
      )}`,
    );
  }
}

void main();
