import { DELAY_LEVELS_MS } from '../packages/protocol/codes';
import { topicRule } from '../packages/protocol/names';
import { InvalidArgumentError } from '../packages/support/errors';
import {
  boolean,
  duration,
  integer,
  optional,
  readOptions,
  refuse,
  type Resolved,
  type Rule,
  type Rules,
  withDefault,
} from '../packages/support/options';

/** The options of `MockCluster.start`. */
export interface MockClusterOptions {
  /** Topics to create on every broker, with their number of queues on each. */
  readonly topics?: Readonly<Record<string, number>>;
  /** The release to act as where they differ: `'5.5.1'` (default) or `'4.9.7'`. `'5'` and `'4.9'` do too. */
  readonly version?: string;
  /** How many masters, named `broker-a`, `broker-b` and so on. Default 1. */
  readonly brokers?: number;
  /** Gives each master a slave, such as `broker-a-slave`, that has all its messages. Default false. */
  readonly slaves?: boolean;
  /**
   * Makes each broker a set of servers that choose a new master by themselves: `broker-a-1` and `broker-a-2`, as under
   * a 5.x controller, and on 4.9 also `broker-a-3`, as under DLedger. Default false.
   */
  readonly failover?: boolean;
  /** With `failover`: how long a broker has no master after its master has left the routes. Default 0. */
  readonly electionMs?: number;
  /** How many name servers, named `namesrv`, `namesrv-2` and so on. Default 1. */
  readonly nameServers?: number;
  /** The first name server's port. Default 0, a free one. */
  readonly port?: number;
  /** The delay of each level, from level 1. Higher levels take the last. Default: RocketMQ's 1 s to 2 h. */
  readonly delayLevelsMs?: readonly number[];
  /** How old a half message has to be before it is checked. Default 6,000. */
  readonly transactionTimeOutMs?: number;
  /** The time between checks of open transactions, on the cluster's clock. Default 30,000, and 60,000 on 4.9. */
  readonly transactionCheckIntervalMs?: number;
  /** How many checks a half message gets before it is given up. Default 15. */
  readonly transactionCheckMax?: number;
  /** Whether timed messages can be recalled. Default false, as on a real broker. */
  readonly recallMessageEnable?: boolean;
  /** Whether a send creates an unknown topic. Default true. */
  readonly autoCreateTopicEnable?: boolean;
  /** Whether an unknown consumer group is created on first use. Default true. */
  readonly autoCreateSubscriptionGroup?: boolean;
  /** Whether SQL92 selectors are served. Default true; on a real broker it is false. */
  readonly enablePropertyFilter?: boolean;
  /**
   * Whether slaves serve pulls. 4.9 slaves do so regardless. Default true, or false with `failover`. On a real broker
   * it is false.
   */
  readonly slaveReadEnable?: boolean;
  /** The most messages in one pull reply. Default 32. */
  readonly maxMessagesPerPull?: number;
  /** How long a queue lock lasts unless it is renewed. Default 60,000. */
  readonly lockTtlMs?: number;
  /** How long messages are kept. Default 72 hours. */
  readonly retentionMs?: number;
  /** The commit log offset of each broker's first message. Default 0. */
  readonly firstCommitLogOffset?: bigint | number;
}

/** The number that each release puts in its frames. */
export const PROTOCOL_VERSIONS = { '5.5.1': 515, '4.9.7': 407 } as const;
export type Release = keyof typeof PROTOCOL_VERSIONS;

export const MAX_QUEUES = 4096;
export const queueCountRule = integer(1, MAX_QUEUES);

export const releaseRule: Rule<Release> = (value, name) => {
  const wanted = typeof value === 'string' || typeof value === 'number' ? String(value) : '';
  const prefix = `${wanted.trim().replace(/^v|\.x$/gi, '')}.`;
  const releases = Object.keys(PROTOCOL_VERSIONS) as Release[];
  return releases.find((release) => `${release}.`.startsWith(prefix)) ?? refuse(name, `'5.5.1' or '4.9.7'`, value);
};

const topics: Rule<[string, number][]> = (value, name) =>
  typeof value === 'object' && value !== null && !(Symbol.iterator in value)
    ? Object.entries(value).map(([topic, queues]) => [
        topicRule(topic, 'A topic name'),
        queueCountRule(queues, `${name}.${topic}`),
      ])
    : refuse(name, 'an object of queue counts, such as { orders: 4 }', value);

const delays: Rule<readonly number[]> = (value, name) =>
  Array.isArray(value) && value.length > 0
    ? value.map((ms, index) => duration()(ms, `${name}[${index}]`))
    : refuse(name, 'a list of milliseconds, such as [10, 50]', value);

const logOffset: Rule<bigint> = (value, name) => {
  const offset = typeof value === 'bigint' ? value : BigInt(integer(0)(value, name));
  return offset >= 0n && offset <= 2n ** 62n ? offset : refuse(name, 'from 0 to 2^62', String(offset));
};

const rules = {
  topics: withDefault(topics, []),
  version: withDefault(releaseRule, '5.5.1'),
  brokers: withDefault(integer(1, 26), 1),
  slaves: withDefault(boolean, false),
  failover: withDefault(boolean, false),
  electionMs: withDefault(integer(0), 0),
  nameServers: withDefault(integer(1, 9), 1),
  port: withDefault(integer(0, 65_535), 0),
  delayLevelsMs: withDefault(delays, DELAY_LEVELS_MS),
  transactionTimeOutMs: withDefault(duration(), 6000),
  transactionCheckIntervalMs: optional(duration(1)),
  transactionCheckMax: withDefault(integer(1), 15),
  recallMessageEnable: withDefault(boolean, false),
  autoCreateTopicEnable: withDefault(boolean, true),
  autoCreateSubscriptionGroup: withDefault(boolean, true),
  enablePropertyFilter: withDefault(boolean, true),
  slaveReadEnable: optional(boolean),
  maxMessagesPerPull: withDefault(integer(1), 32),
  lockTtlMs: withDefault(duration(), 60_000),
  retentionMs: withDefault(integer(1), 72 * 3_600_000),
  firstCommitLogOffset: withDefault(logOffset, 0n),
} satisfies Rules<MockClusterOptions>;

export type Settings = Resolved<typeof rules> & { readonly transactionCheckIntervalMs: number };

const NEEDS_REAL_BROKER = 'The mock models neither ACL nor TLS: test those against a real broker.';

export function readSettings(options: unknown): Settings {
  const settings = readOptions('MockCluster', options, rules, {
    acl: NEEDS_REAL_BROKER,
    credentials: NEEDS_REAL_BROKER,
    tls: NEEDS_REAL_BROKER,
    host: 'It listens on 127.0.0.1 only.',
    messageDelayLevel: 'Write delayLevelsMs: [1000, 5000].',
  });
  if (settings.failover && settings.slaves) {
    throw new InvalidArgumentError('Choose slaves or failover: with failover, each broker has its slaves already.');
  }
  const { transactionCheckIntervalMs = settings.version === '4.9.7' ? 60_000 : 30_000 } = settings;
  return { ...settings, transactionCheckIntervalMs, slaveReadEnable: settings.slaveReadEnable ?? !settings.failover };
}
