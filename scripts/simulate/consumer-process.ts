import type { DefaultLitePullConsumer, DefaultMQPushConsumer } from '../../packages';
import { queueKey } from '../../packages/protocol/message-queue';
import { messageOf } from '../../packages/support/errors';
import { diskStore } from './disk-store';
import type { Member } from './history';
import { work } from './listeners';
import type { Library } from './machine/build';
import { Host } from './machine/host';
import { createProgram, type UserProgram } from './programs';
import type { Stage } from './stage';
import type { Group, Place } from './world';

export type AnyConsumer = DefaultMQPushConsumer | DefaultLitePullConsumer;

/** One group's consumer in a process. */
export interface Running {
  readonly member: Member;
  readonly program: UserProgram;
  consumer?: AnyConsumer;
  stopped?: Promise<void>;
}

/** A process that runs a consumer for each group of its place. */
export class ConsumerProcess {
  readonly host: Host;
  readonly place: Place;
  /** By group. */
  readonly running = new Map<string, Running>();
  /** Resolves when the process has exited or been killed. */
  readonly ended: Promise<void>;
  stopping = false;
  readonly #stage: Stage;
  readonly #library: Library;
  #onEnded: () => void = () => undefined;

  constructor(stage: Stage, place: Place, number: number) {
    this.#stage = stage;
    this.place = place;
    this.host = new Host(stage, { ...place, name: `${place.name}.${number}` });
    this.#library = stage.programs.client(this.host.platform);
    this.ended = new Promise((resolve) => (this.#onEnded = resolve));
    stage.trace.tell(this.host.name, 'starts');
    for (const group of place.groups) {
      void this.host.sleep(this.host.dice.pick([1, 1, 20, 300])).then(() => this.#start(group));
    }
  }

  /** Asks it to stop, as SIGTERM does. It exits once every shutdown has resolved. */
  stop(): void {
    if (this.stopping) return;
    this.stopping = true;
    this.host.run(() => void this.#stop());
  }

  kill(): void {
    if (this.host.ended) return;
    this.stopping = true;
    for (const { member } of this.running.values()) {
      if (member.endedAt === Infinity) Object.assign(member, { killed: true, endedAt: this.#stage.scheduler.now });
    }
    this.#end('is killed');
  }

  /** Shuts one group's consumer down and starts another, while the process and its connections go on. */
  restartConsumer(group: Group, gapMs: number): void {
    const restart = async (running: Running): Promise<void> => {
      await this.#stopConsumer(running);
      await this.host.sleep(gapMs);
      this.#start(group);
    };
    this.host.run(() => {
      const running = this.running.get(group.name);
      if (running && !running.stopped) void restart(running);
    });
  }

  /** Has the program change its running consumer of a group. */
  change(group: Group, action: (consumer: AnyConsumer, member: Member) => void): void {
    this.host.run(() => {
      const { consumer, member, stopped } = this.running.get(group.name) ?? {};
      if (consumer && member && !stopped && member.startedAt !== Infinity) action(consumer, member);
    });
  }

  #start(group: Group): void {
    if (this.stopping) return;
    const { host, place } = this;
    const stage = this.#stage;
    const { scheduler, history, trace } = stage;
    const member: Member = {
      name: host.name,
      place,
      group,
      reader: group.broadcast ? `${group.name} in ${place.name}` : group.name,
      createdAt: scheduler.now,
      startedAt: Infinity,
      stoppingAt: Infinity,
      endedAt: Infinity,
      killed: false,
      exitedAt: () => host.endedAt,
      left: [],
      signs: [],
    };
    let watched: AnyConsumer | undefined;
    const program = createProgram({
      library: this.#library,
      group,
      options: {
        ...stage.clientOptions(host),
        consumerGroup: group.name,
        consumeFromWhere: group.consumeFromWhere,
        drainTimeoutMs: group.drainTimeoutMs,
        maxBufferedBytes: group.maxBufferedBytes,
        ...(group.broadcast && { messageModel: 'BROADCASTING', offsetStore: diskStore(stage, host, member.reader) }),
      },
      work: (messages, signal) => work(stage, host, member, messages, signal),
      onLeft: (queue) => member.left.push({ queue, at: scheduler.now }),
      watch: (consumer) => this.#watch((watched = consumer), member),
    });
    const running = {
      member,
      program,
      get consumer() {
        return watched;
      },
    };
    history.members.push(member);
    this.running.set(group.name, running);
    program.start().then(
      () => {
        member.startedAt = scheduler.now;
        trace.detail(host.name, `${group.name} has started`);
      },
      (error: unknown) => {
        if (member.stoppingAt !== Infinity) return;
        stage.report('error', `The start of ${group.name} in ${host.name} failed: ${messageOf(error)}`, group.name);
      },
    );
  }

  #watch(consumer: AnyConsumer, { group, left, signs }: Member): void {
    const { scheduler, trace } = this.#stage;
    const { name } = this.host;
    consumer.on('fault', ({ code }) => {
      signs.push({ code, at: scheduler.now });
      trace.tell(name, `${group.name} reports ${code}`, group.name);
    });
    consumer.on('rebalanced', ({ topic, queues, removed }) => {
      left.push(...removed.map((queue) => ({ queue: queueKey(queue), at: scheduler.now })));
      trace.detail(name, `${group.name} has of ${topic}: ${queues.map(queueKey).join(' ') || 'nothing'}`);
    });
  }

  #stopConsumer(running: Running): Promise<void> {
    const { scheduler } = this.#stage;
    const { member, program } = running;
    const stop = async (): Promise<void> => {
      member.stoppingAt = scheduler.now;
      await program.stop();
      member.endedAt = scheduler.now;
    };
    return (running.stopped ??= stop());
  }

  async #stop(): Promise<void> {
    this.#stage.trace.tell(this.host.name, 'shuts down');
    await Promise.all([...this.running.values()].map((running) => this.#stopConsumer(running)));
    await this.#stage.checkLeftovers(this.host);
    this.#end('exits');
  }

  #end(how: string): void {
    this.#stage.trace.tell(this.host.name, how);
    this.host.end();
    this.#onEnded();
  }
}
