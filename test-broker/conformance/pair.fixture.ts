import { parseBody } from '../../packages/protocol/json';
import { decodeProperties } from '../../packages/protocol/properties';
import { decodeRecords } from '../../packages/protocol/record';
import { RequestCode, until } from '../../scripts/scenario';
import { startMock } from '../../scripts/scenario/backend';
import { OwnCluster, type ScenarioCluster } from '../../scripts/scenario/scenario-cluster';
import { pullFields, RawClient, sendFields } from '../raw-client.fixture';

/** Header fields whose values depend on the server's address or history. */
const PLACE_FIELDS = ['msgId', 'recallHandle'];
/** 5.x header fields for features that the mock does not have: static topics, units and heartbeat v2. */
const UNMODELLED = /^(offsetDelta|topicSysFlag|groupSysFlag|IS_SUB_CHANGE|IS_SUPPORT_HEART_BEAT_V2)$/;

/** One side of a comparison: raw requests to broker-a, and a transcript of what came back. */
export class Side {
  readonly transcript = [];
  readonly #clients = [];

  constructor(
    readonly cluster: ScenarioCluster,
    readonly topic: string,
    readonly group: string,
  ) {}

  note(label, value) {
    this.transcript.push({ [label]: value });
    return value;
  }

  /** Sends a request, and notes the reply's version, code, fields and body. Remarks are each server's own words. */
  async ask(label, code, ext = {}, body = undefined, { server = 'broker-a', tidy = (value) => value } = {}) {
    let reply;
    // A real broker on a busy machine sheds requests without carrying them out.
    do reply = await this.cluster.request(server, code, ext, body);
    while (/_CLEAN_QUEUE/.test(reply.remark));
    const fields = Object.entries(reply.ext)
      .filter(([name]) => !UNMODELLED.test(name))
      .map(([name, value]) => [name, PLACE_FIELDS.includes(name) ? value.length : value]);
    const isPull = reply.ext.nextBeginOffset !== undefined;
    const content = isPull ? records(reply.body) : reply.body.length > 0 ? sorted(parseBody(reply.body)) : undefined;
    const seen = { version: reply.version, code: reply.code, ext: Object.fromEntries(fields), body: content };
    this.note(label, tidy(isPull ? { ...seen, status: reply.remark } : seen));
    return reply;
  }

  pull(label, fields = {}, options = {}) {
    return this.ask(label, options.code ?? RequestCode.PULL_MESSAGE, this.pullFields(fields), undefined, options);
  }

  pullFields(fields) {
    return pullFields({ consumerGroup: this.group, topic: this.topic, ...fields });
  }

  send(label, { body = 'x', properties = {}, ...fields } = {}, options = {}) {
    const ext = sendFields({ topic: this.topic, properties: { UNIQ_KEY: 'ID', ...properties }, ...fields });
    return this.ask(label, RequestCode.SEND_MESSAGE, ext, Buffer.from(body), options);
  }

  /** Publishes with fixed ids, so that both sides store the same. */
  publish(messages) {
    const withIds = messages.map((message, index) => {
      const fields = typeof message === 'string' ? { body: message } : message;
      return { queueId: 0, ...fields, properties: { UNIQ_KEY: `ID${index}`, ...fields.properties } };
    });
    return this.cluster.publish(this.topic, withIds);
  }

  /** A real broker indexes a message a little after it has answered the send. */
  reach(offset, topic = this.topic, queueId = 0) {
    const queue = { topic, brokerName: 'broker-a', queueId };
    return until(async () => (await this.cluster.maxOffset(queue)) >= offset, `${topic} to reach ${offset}`);
  }

  /** A member on a connection of its own. `heard` fills with the broker's requests to it. */
  async join(clientID, { subscriptions = [{}], answer = undefined, ...data } = {}) {
    const client = new RawClient(this.cluster, answer);
    this.#clients.push(client);
    const beat = (list) =>
      client.heartbeat(
        clientID,
        this.group,
        list.map((given) => ({ topic: this.topic, ...given })),
        data,
      );
    this.note(`${clientID} joins`, (await beat(subscriptions)).code);
    return Object.assign(client, { beat });
  }

  close() {
    for (const client of this.#clients) client.close();
  }
}

export function records(bytes) {
  return decodeRecords(bytes).map((record) => {
    const { topic, queueId, queueOffset, flag, sysFlag, reconsumeTimes, body } = record;
    const properties = decodeProperties(record.properties);
    // Addresses and times, and what 5.x's timer wheel notes about its own work.
    for (const name of ['ORIGIN_MESSAGE_ID', 'TIMER_OUT_MS']) if (properties[name]) properties[name] = 'set';
    for (const name of ['TIMER_ENQUEUE_MS', 'TIMER_DEQUEUE_MS', 'TIMER_ROLL_TIMES']) delete properties[name];
    const text = body.length > 100 ? body.length : String(body);
    return { topic, queueId, queueOffset, flag, sysFlag, reconsumeTimes, body: text, properties };
  });
}

/** Java writes sets and maps in any order. */
export function sorted(value) {
  if (value instanceof Map) return sorted([...value].map(([key, item]) => ({ key, item })));
  if (Array.isArray(value)) return value.map(sorted).sort((a, b) => JSON.stringify(a).localeCompare(JSON.stringify(b)));
  if (typeof value !== 'object' || value === null) return value;
  const names = Object.keys(value).sort();
  return Object.fromEntries(names.map((name) => [name, sorted(value[name])]));
}

/** Runs a script on a real cluster and on a mock, side by side, and compares what they answered. */
export async function compare(real, mock, script: (side: Side) => Promise<void>) {
  expect([real.kind, mock.kind]).toEqual(['real', 'mock']);
  const [topic, group] = [real.newTopicName(), real.newGroup()];
  const run = async (cluster) => {
    const side = new Side(cluster, await cluster.createTopic({ name: topic, queues: 2 }), group);
    await script(side).finally(() => side.close());
    return side.transcript;
  };
  const [expected, actual] = await Promise.all([run(real), run(mock)]);
  expect(expected.length).toBeGreaterThan(0);
  expect(actual).toEqual(expected);
}

/** A mock that acts as the release under test, for the tests of this file. */
export function useMock(options) {
  const mock = new OwnCluster();
  beforeAll(async () => void (await mock.open(await startMock(options))));
  afterAll(() => mock.stop());
  return mock;
}

/** Leaves keys out of what is compared. */
export const without = (pattern) => ({
  tidy: (seen) => JSON.parse(JSON.stringify(seen, (key, value) => (pattern.test(key) ? undefined : value))),
});

/** For `ask`: to the name server, with addresses left out. */
export const TO_NAME_SERVER = {
  server: 'namesrv',
  tidy: (seen) =>
    sorted(JSON.parse(JSON.stringify(without(/^enableActingMaster$/).tidy(seen)).replace(/127[.\d]+:\d+/g, 'at'))),
};
