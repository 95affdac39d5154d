import type { ChildProcess } from 'node:child_process';
import { closeSync, openSync, readFileSync } from 'node:fs';
import type { Socket } from 'node:net';
import path from 'node:path';
import { now, sleep } from '../../packages/support/time';
import { endProcess, isRunning, type Sandbox } from '../process/sandbox';

const START_TIMEOUT_MS = 120_000;

/** How to start a server, and the text that it prints once it has booted. */
export interface Launch {
  readonly command: string;
  readonly args: readonly string[];
  readonly env?: NodeJS.ProcessEnv;
  readonly banner?: string;
}

/** One server process that can be stopped and started again. Its output goes to `<name>.log` in the sandbox. */
export class Server {
  readonly #sandbox: Sandbox;
  readonly #name: string;
  readonly #launch: Launch;
  readonly #log: string;
  #child: ChildProcess | undefined;
  #frozen = false;

  constructor(sandbox: Sandbox, name: string, launch: Launch) {
    this.#sandbox = sandbox;
    this.#name = name;
    this.#launch = launch;
    this.#log = path.join(sandbox.folder, `${name}.log`);
  }

  get running(): boolean {
    return this.#child !== undefined && isRunning(this.#child);
  }

  /** Whether it runs and is not frozen. */
  get responsive(): boolean {
    return this.running && !this.#frozen;
  }

  /** All that it has printed since its last start. */
  get output(): string {
    return readFileSync(this.#log, 'utf8');
  }

  async start(): Promise<void> {
    if (this.running) throw new Error(`${this.#name} is already running.`);
    const { command, args, env, banner = '' } = this.#launch;
    const log = openSync(this.#log, 'w');
    this.#child = this.#sandbox.spawn(command, args, { env: { ...process.env, ...env }, stdio: ['pipe', log, log] });
    closeSync(log);
    this.#frozen = false;
    // A forgotten server must not keep its owner alive; the sandbox ends it when the owner exits.
    this.#child.unref();
    (this.#child.stdin as Socket).unref();
    await this.waitUntil('boot', () => this.output.includes(banner));
  }

  async stop(signal: NodeJS.Signals): Promise<void> {
    // A frozen process would not act on any signal but SIGKILL.
    if (this.running && signal !== 'SIGKILL') this.setFrozen(false);
    if (this.#child) await endProcess(this.#child, signal);
  }

  /** Sends SIGSTOP or SIGCONT. */
  setFrozen(frozen: boolean): void {
    if (!this.running) throw new Error(`${this.#name} is not running.`);
    this.#child?.kill(frozen ? 'SIGSTOP' : 'SIGCONT');
    this.#frozen = frozen;
  }

  /** Writes a line to the server's standard input. */
  tell(line: string): void {
    this.#child?.stdin?.write(`${line}\n`);
  }

  /** Polls `check`. Fails with the server's last output if it ends first, or takes too long. */
  async waitUntil(goal: string, check: () => boolean | Promise<boolean>): Promise<void> {
    const deadline = now() + START_TIMEOUT_MS;
    while (!(await check())) {
      if (!this.running || now() > deadline) {
        const output = this.output.slice(-4000);
        throw new Error(`${this.#name} ${this.running ? 'took too long' : 'ended, and failed'} to ${goal}:\n${output}`);
      }
      await sleep(100);
    }
  }
}
