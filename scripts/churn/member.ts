import path from 'node:path';
import { sleep, within } from '../../packages/support/time';
import { spawnJava, VERSIONS } from '../java';
import { CACHE, ROOT } from '../java/toolchain';
import type { LineProcess } from '../process/line-process';
import { bundleProgram, spawnNode } from '../process/node-program';
import type { Delivery } from './ledger';

export const MODES = ['concurrent', 'orderly', 'orderly-lease', 'by-key', 'lite-pull', 'pop'] as const;
export type Mode = (typeof MODES)[number];
export type Client = 'ours' | 'java';

export const waitsForLockExpiry = (mode: Mode): boolean => mode === 'orderly' || mode === 'by-key';
export const javaHas = (mode: Mode): boolean => mode !== 'orderly-lease' && mode !== 'by-key';
export const isOrderly = (mode: Mode): boolean => waitsForLockExpiry(mode) || mode === 'orderly-lease';

/** The `orderlyLeaseMs` of the mode `orderly-lease`. */
export const LEASE_MS = 4000;
/** The invisible time of both clients' POP members. It is how long the messages of a killed member stay hidden. */
export const POP_INVISIBLE_MS = 8000;
/** How many jobs a member in the mode `pop-slow` runs at once. */
export const SLOW_JOB_CONCURRENCY = 2;
/** How long a member works on each message. */
const WORK_MS = 2;
const PATIENCE_MS = 90_000;
/** Enough for a thawed member to end and report its running calls. */
const REPORT_MS = 2000;
const JAVA_RESTARTS = 4;
const PROGRAM = path.join(CACHE, 'churn', 'consumer-process.js');

/** What a process holds at one moment. The heap is measured after a collection. */
export interface Sample {
  readonly heapBytes: number;
  readonly sockets: number;
  readonly timers: number;
}

export interface MemberOptions {
  readonly client: Client;
  readonly mode: Mode | 'pop-slow';
  readonly workMs?: number;
  readonly namesrvAddr: string;
  /** It runs one consumer for each. */
  readonly groups: readonly string[];
  readonly topic: string;
  /** Have it take `samples`. */
  readonly sampled: boolean;
  readonly onDelivery: (group: string, delivery: Delivery) => void;
  readonly onFault: (code: string) => void;
}

/** Joins our member's program with dist/ as it is now, so that a build during a long run changes nothing. */
export async function prepareProgram(): Promise<void> {
  const alias = { 'rocketmq-remoting': path.join(ROOT, 'dist/packages/index.js') };
  await bundleProgram(path.join(__dirname, 'consumer-process.ts'), PROGRAM, alias);
}

/** One consumer process. */
export class Member {
  readonly client: Client;
  readonly samples: Sample[] = [];
  readonly #process: LineProcess;
  readonly #read: Promise<void>;
  /** When each of its deliveries began. */
  readonly #times: number[] = [];
  #onReady = (): void => undefined;
  #dismissed = false;
  #crash: Error | undefined;

  private constructor(process: LineProcess, options: MemberOptions) {
    this.client = options.client;
    this.#process = process;
    this.#read = this.#readLines(options);
  }

  /** Resolves when the `start()` of each of its consumers has. */
  static async start(options: MemberOptions): Promise<Member> {
    // On a busy machine a cold JVM can miss its own 3 s request timeout, and exit. A supervisor would start it again.
    for (let spare = options.client === 'java' ? JAVA_RESTARTS : 0; spare > 0; spare--) {
      const member = await Member.#launch(options).catch(() => undefined);
      if (member) return member;
    }
    return Member.#launch(options);
  }

  static async #launch(options: MemberOptions): Promise<Member> {
    const { client, mode, namesrvAddr, groups, topic, sampled, workMs = WORK_MS } = options;
    const args = [
      namesrvAddr,
      groups.join(),
      topic,
      mode,
      ...[workMs, LEASE_MS, POP_INVISIBLE_MS, SLOW_JOB_CONCURRENCY].map(String),
    ];
    const process =
      client === 'java'
        ? await spawnJava('ChurnMember', args, { version: VERSIONS[0] })
        : spawnNode([...(sampled ? ['--expose-gc'] : []), PROGRAM, ...args]);
    const member = new Member(process, options);
    const ready = new Promise<void>((resolve) => (member.#onReady = resolve));
    if (!(await within(PATIENCE_MS, Promise.race([ready, member.#read])))) {
      await member.kill();
      throw new Error(`A member of ${groups.join(' and ')} did not start within ${PATIENCE_MS} ms.`);
    }
    member.check();
    return member;
  }

  /** How many messages it began in that time. */
  workBetween(from: number, to = Infinity): number {
    return this.#times.filter((at) => at >= from && at < to).length;
  }

  /** Stops it with SIGSTOP for that long, and waits for it to report the calls that it was running. */
  async freeze(ms: number): Promise<void> {
    this.#process.child.kill('SIGSTOP');
    await sleep(ms);
    this.#process.child.kill('SIGCONT');
    await sleep(REPORT_MS);
  }

  /** Throws if it has ended without being told to, or with an error. */
  check(): void {
    if (this.#crash) throw this.#crash;
  }

  async stop(): Promise<void> {
    this.#dismissed = true;
    this.#process.child.stdin.end();
    if (!(await within(PATIENCE_MS, this.#read))) {
      await this.kill();
      throw new Error(`A member was still running ${PATIENCE_MS} ms after its shutdown began.`);
    }
    this.check();
  }

  async kill(): Promise<void> {
    this.#dismissed = true;
    await this.#process.stop('SIGKILL');
    await this.#read;
  }

  async #readLines({ groups, onDelivery, onFault }: MemberOptions): Promise<void> {
    for await (const line of this.#process.lines) {
      const [kind, first = '', second = '', third, fourth, group = ''] = line.split(' ');
      if (kind === 'ready') this.#onReady();
      if (kind === 'fault') onFault(first);
      if (kind === 'sample')
        this.samples.push({ heapBytes: Number(first), sockets: Number(second), timers: Number(third) });
      if (kind !== 'done') continue;
      this.#times.push(Number(fourth));
      onDelivery(group, { key: Number(first), queue: second, offset: Number(third), at: Number(fourth) });
    }
    const { code, stderr } = await this.#process.exited;
    if (!this.#dismissed || code)
      this.#crash = new Error(`A member of ${groups.join(' and ')} crashed.\n${stderr.slice(-3000)}`);
  }
}
