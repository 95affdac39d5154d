import type { ClientOptions, MemoryOffsetStore, MessageQueue } from '../../packages';
import { RequestCode } from '../../packages/protocol/codes';
import { queueKey } from '../../packages/protocol/message-queue';
import { isRetryTopic } from '../../packages/protocol/names';
import type { MockCluster } from '../../test-broker';
import type { Dice } from './dice';
import { Fleet } from './fleet';
import { History, type Trouble, type Violation } from './history';
import type { Mood } from './listeners';
import type { Programs } from './machine/build';
import { Host, type Machinery } from './machine/host';
import { Network } from './machine/network';
import { Scheduler } from './machine/scheduler';
import { Trace } from './trace';
import { TRANSACTION_SETTINGS } from './transactions';
import type { World } from './world';

const CLUSTER = { name: 'cluster', address: '127.0.0.1', latencyMs: 0, skewMs: 0 };
export const OPERATOR = { name: 'operator', address: '10.0.2.1', latencyMs: 1, skewMs: 0 };

/** The broker that a server such as `broker-a-slave` belongs to. */
export const brokerOf = (server: string): string => server.replace(/-(slave|\d)$/, '');

/** Everything that one run consists of. */
export class Stage implements Machinery {
  readonly scheduler = new Scheduler();
  readonly history = new History();
  readonly fleet = new Fleet(this);
  readonly moods = new Set<Mood>();
  /** What broadcast consumers have stored, which outlasts their processes. */
  readonly disks = new Map<string, MemoryOffsetStore>();
  /** The servers, topics and groups that a fault is changing, which no other fault may change meanwhile. */
  readonly busy = new Set<string>();
  readonly trace: Trace;
  readonly network: Network;
  cluster!: MockCluster;

  constructor(
    readonly programs: Programs,
    readonly world: World,
    readonly dice: Dice,
    shown: readonly string[],
  ) {
    this.trace = new Trace(this.scheduler, shown);
    this.network = new Network(this.scheduler, this.trace);
  }

  async startCluster(): Promise<void> {
    const { world, history, scheduler } = this;
    const { MockCluster } = this.programs.mock(new Host(this, CLUSTER).platform);
    const cluster = (this.cluster = await MockCluster.start({ ...world.cluster, ...TRANSACTION_SETTINGS }));
    for (const server of [...world.nameServers, ...cluster.brokerServers.map(({ name }) => name)]) {
      this.network.names.set(Number(cluster.addressOf(server).split(':')[1]), server);
    }
    cluster.intercept(RequestCode.UPDATE_CONSUMER_OFFSET, ({ ext, server, socket }) => {
      const queue = queueKey({ topic: ext.topic ?? '', brokerName: brokerOf(server), queueId: Number(ext.queueId) });
      const commit = { reader: ext.consumerGroup ?? '', queue, offset: Number(ext.commitOffset), at: scheduler.now };
      (socket.remoteAddress === OPERATOR.address ? history.resets : history.commits).push(commit);
    });
  }

  clientOptions({ name }: Host): ClientOptions {
    const log = (level: string) => (fields: { consumerGroup?: string }, message: string) =>
      this.trace.detail(name, `${fields.consumerGroup ?? '-'} logs ${level}: ${message}`);
    const logger = { debug: log('debug'), info: log('info'), warn: log('warn'), error: log('error') };
    return { namesrvAddr: this.cluster.namesrvAddr, logger };
  }

  serversOf(brokerName: string): string[] {
    return this.cluster.brokerServers.filter((server) => server.brokerName === brokerName).map(({ name }) => name);
  }

  bodyFor(key: string): string {
    return `${key} `.padEnd(this.world.bodyBytes, '.');
  }

  /** None for a retry topic that no heartbeat has created yet. */
  queuesOf(topic: string): MessageQueue[] {
    try {
      return this.cluster.offsets('nobody', topic).map(({ brokerName, queueId }) => ({ topic, brokerName, queueId }));
    } catch (error) {
      if (isRetryTopic(topic)) return [];
      throw error;
    }
  }

  /** Notes a topic's records in the history. Call it before any of them can vanish. */
  noteRecords(topic: string): void {
    for (const message of this.cluster.messages(topic)) this.history.copyOf(message);
  }

  /** Notes a trouble that lasts for as long as `action` does. */
  async during(details: Omit<Trouble, 'from' | 'to'>, action: () => Promise<unknown>): Promise<void> {
    const trouble = { ...details, from: this.scheduler.now, to: Infinity };
    this.history.troubles.push(trouble);
    await action();
    trouble.to = this.scheduler.now;
  }

  report(check: Violation['check'], text: string, group?: string): void {
    this.history.violations.push({ check, text, group, at: this.scheduler.now });
  }

  /** Call it when every client of a process has shut down. */
  async checkLeftovers(host: Host): Promise<void> {
    await new Promise<void>((resolve) => host.platform.setImmediate(() => resolve()));
    const timers = [...host.timers].map(({ ms }) => `a timer of ${Math.round(ms)} ms`);
    const sockets = this.network.linksOf(host).map(({ serverName }) => `a socket to ${serverName}`);
    const left = [...timers, ...sockets];
    if (left.length > 0) this.report('leftover', `After its shutdown, ${host.name} still has ${left.join(', ')}.`);
  }
}
