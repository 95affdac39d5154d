import type { ConsumeFromWhere } from '../../packages';
import type { MockClusterOptions } from '../../test-broker';
import type { Dice } from './dice';

/** How a group's program takes its messages. The last three are the forms of lite pull that the manual shows. */
export type Style = 'push' | 'container' | 'poll' | 'pool' | 'iterate';

export interface Group {
  readonly name: string;
  readonly style: Style;
  readonly topics: readonly string[];
  readonly orderly: boolean;
  /** Whether an orderly group has `orderingKeyOf` as its `orderingKey`. */
  readonly byKey: boolean;
  readonly broadcast: boolean;
  readonly consumeFromWhere: ConsumeFromWhere;
  /** The most that a healthy call takes. */
  readonly workMs: number;
  readonly concurrency: number;
  readonly batchSize: number;
  readonly drainTimeoutMs: number;
  readonly consumeTimeoutMs: number;
  readonly maxReconsumeTimes: number;
  readonly maxBufferedBytes: number;
  readonly orderlyLeaseMs: number | undefined;
  /** Set for a group that pops. */
  readonly invisibleTimeMs?: number;
  /** Whether a lite pull consumer uses the connections of its process's other groups. */
  readonly sharesConnections: boolean;
}

/** Where one process after another runs the same program. */
export interface Place {
  readonly name: string;
  readonly address: string;
  readonly latencyMs: number;
  readonly skewMs: number;
  readonly groups: readonly Group[];
}

export interface Producer {
  readonly topic: string;
  readonly keyed: boolean;
  /** The most messages that it sends at once, about twice a second. */
  readonly burst: number;
}

export interface World {
  readonly cluster: MockClusterOptions;
  readonly brokerNames: readonly string[];
  readonly nameServers: readonly string[];
  /** The number of queues that each topic has on each broker. */
  readonly topics: Readonly<Record<string, number>>;
  readonly groups: readonly Group[];
  readonly places: readonly Place[];
  readonly producers: readonly Producer[];
  readonly bodyBytes: number;
  /** How many messages each topic holds before anything starts. */
  readonly backlog: number;
}

/** Short, so that every retry falls due well within the pause that follows the faults. */
export const DELAY_LEVELS_MS = [500, 1000, 1500, 2000, 3000];

const times = <T>(count: number, make: (index: number) => T): T[] => Array.from({ length: count }, (_, i) => make(i));

export const isLitePull = ({ style }: Pick<Group, 'style'>): boolean => style !== 'push' && style !== 'container';

/** Whether a failed message goes through the retry topic, rather than being retried in place. */
export const sendsBack = (group: Group): boolean => !isLitePull(group) && !group.orderly && !group.broadcast;

/** The ordering key of a message, by the name that its sender gave it. Half have one hot key, and some have none. */
export function orderingKeyOf(name: string): string | undefined {
  const number = Number(name.slice(1));
  if (number % 2 === 0) return 'hot';
  return number % 5 > 0 ? `key-${number % 5}` : undefined;
}

export const pops = ({ invisibleTimeMs }: Group): boolean => invisibleTimeMs !== undefined;

export function drawWorld(dice: Dice): World {
  const brokerNames = ['broker-a', 'broker-b', 'broker-c'].slice(0, dice.pick([1, 1, 2, 2, 2, 3]));
  const nameServers = ['namesrv', 'namesrv-2'].slice(0, dice.between(1, 2));
  const topicNames = times(dice.pick([1, 1, 2]), (index) => `t${index + 1}`);
  const topics = Object.fromEntries(topicNames.map((name) => [name, dice.between(1, 5 - brokerNames.length)]));
  const pulling = times(dice.pick([1, 2, 2, 3]), (index) => drawGroup(dice, `g${index + 1}`, topicNames));
  // POP has dice of its own, so that the other draws of a seed do not depend on it.
  const popDice = dice.fork('popping');
  const groups = popDice.chance(0.2) ? pulling.map((group) => asPopping(popDice, group)) : pulling;
  const places = times(dice.pick([1, 2, 2, 2, 3, 3, 3, 4, 5]), (index) => ({
    name: `p${index + 1}`,
    address: `10.0.0.${index + 1}`,
    latencyMs: dice.pick([1, 1, 3, 10]),
    skewMs: dice.pick([0, 0, -2000, 2000]),
    groups: index === 0 ? groups : dice.some(groups, 0.8),
  }));
  const cluster = {
    version: [dice.pick(['5.5.1', '4.9.7']), '5.5.1'][Number(groups.some(pops))],
    brokers: brokerNames.length,
    nameServers: nameServers.length,
    ...dice.pick([
      {},
      {},
      { slaves: true, slaveReadEnable: dice.chance(0.5) },
      { failover: true, electionMs: 100 },
      { failover: true, electionMs: dice.pick([0, 8000]) },
    ]),
    maxMessagesPerPull: dice.pick([32, 32, 8]),
    delayLevelsMs: DELAY_LEVELS_MS,
    // A send would otherwise create a topic that has just been deleted, with other queues.
    autoCreateTopicEnable: false,
    topics,
  };
  const producers = topicNames.map((topic) => ({ topic, keyed: dice.chance(0.5), burst: dice.pick([2, 6, 16]) }));
  const [bodyBytes, backlog] = [dice.pick([16, 1000]), dice.pick([0, 0, 200])];
  return { cluster, brokerNames, nameServers, topics, groups, places, producers, bodyBytes, backlog };
}

function drawGroup(dice: Dice, name: string, topics: readonly string[]): Group {
  const style = dice.pick([
    'push',
    'push',
    'push',
    'push',
    'push',
    'container',
    'container',
    'poll',
    'pool',
    'iterate',
  ]);
  const orderly = !isLitePull({ style }) && dice.chance(0.35);
  const broadcast = dice.chance(0.15);
  return {
    name,
    style,
    topics: dice.some(topics, 0.6),
    orderly,
    byKey: orderly && !broadcast && dice.fork(`keys of ${name}`).chance(0.5),
    broadcast,
    consumeFromWhere: dice.pick(['CONSUME_FROM_LAST_OFFSET', 'CONSUME_FROM_FIRST_OFFSET', 'CONSUME_FROM_MAX_OFFSET']),
    workMs: dice.pick([0, 5, 50, 200]),
    concurrency: dice.pick([2, 20]),
    batchSize: isLitePull({ style }) ? 10 : dice.pick([1, 1, 4]),
    drainTimeoutMs: dice.pick([2000, 5000, 20_000]),
    consumeTimeoutMs: style === 'push' ? dice.pick([3000, 900_000]) : Infinity,
    maxReconsumeTimes: dice.pick([-1, 2]),
    maxBufferedBytes: dice.pick([64 * 1024, 64 * 1024 * 1024]),
    orderlyLeaseMs: dice.pick([undefined, orderly && !broadcast ? 4000 : undefined]),
    sharesConnections: dice.chance(0.5),
  };
}

/** Only a push listener can name its retry delay, and the usual delays of POP would outlast the run. */
function asPopping(dice: Dice, group: Group): Group {
  if (group.style !== 'push' || group.broadcast) return group;
  const invisibleTimeMs = dice.pick([4000, 8000]);
  return { ...group, invisibleTimeMs, byKey: false, orderlyLeaseMs: undefined, consumeTimeoutMs: 900_000 };
}

export function describeWorld({ cluster, topics, groups, places, producers }: World): string[] {
  const { delayLevelsMs, autoCreateTopicEnable, topics: _, ...shape } = cluster;
  const show = (fields: object): string =>
    Object.entries(fields)
      .filter(([, value]) => value !== false && value !== undefined && value !== Infinity)
      .map(([field, value]) => (value === true ? field : `${field}=${String(value)}`))
      .join(' ');
  return [
    `cluster: ${show(shape)}`,
    ...producers.map(({ topic, ...rest }) => `${topic}: ${show({ queuesPerBroker: topics[topic], ...rest })}`),
    ...groups.map(({ name, ...rest }) => {
      const homes = places.filter((place) => place.groups.some((group) => group.name === name));
      return `${name} in ${homes.map((place) => place.name).join(', ')}: ${show(rest)}`;
    }),
  ];
}
