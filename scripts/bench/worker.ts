import type { ChildProcessWithoutNullStreams } from 'node:child_process';
import { readFile } from 'node:fs/promises';
import path from 'node:path';
import { build } from 'esbuild';
import { within } from '../../packages/remoting/time';
import { type JavaOptions, spawnJava } from '../java';
import { type LineProcess, readLines, Sandbox } from '../java/sandbox';
import { CACHE, VERSIONS } from '../java/toolchain';

/** Where bundles, profiles and results go. It is inside the package, so a bundle can require it by name. */
export const OUTPUT = path.join(CACHE, 'bench');

const ANSWER_TIMEOUT_MS = 90_000;

/** A process that answers JSON lines with JSON lines. */
export class Worker implements AsyncDisposable {
  readonly #name: string;
  readonly #process: LineProcess;

  private constructor(name: string, process: LineProcess) {
    this.#name = name;
    this.#process = process;
  }

  /** Runs `workers/<name>.ts` on plain Node and the built package, so that no transpiler counts in its memory. */
  static async node(name: string, flags: readonly string[] = []): Promise<Worker> {
    const outfile = path.join(OUTPUT, `${name}.js`);
    const entryPoints = [path.join(__dirname, 'workers', `${name}.ts`)];
    await build({ entryPoints, outfile, bundle: true, platform: 'node', packages: 'external', tsconfigRaw: {} });
    const sandbox = new Sandbox();
    const child = sandbox.spawn(process.execPath, [...flags, outfile], {
      env: { ...process.env, HOME: sandbox.folder },
    });
    return new Worker(name, readLines(sandbox, child as ChildProcessWithoutNullStreams));
  }

  /** Runs `scripts/java/<name>.java` on a JVM at its defaults. */
  static async java(name: string, args: readonly string[], options: JavaOptions): Promise<Worker> {
    return new Worker(name, await spawnJava(name, args, { version: VERSIONS[0], fullSpeed: true, ...options }));
  }

  ask<T>(request: object): Promise<T> {
    this.#process.child.stdin.write(`${JSON.stringify(request)}\n`);
    return this.next();
  }

  /** Its next JSON line. */
  async next<T>(): Promise<T> {
    for (;;) {
      const pending = this.#process.lines.next();
      const inTime = await within(ANSWER_TIMEOUT_MS, pending);
      if (!inTime) await this.#process.stop();
      const line = await pending;
      if (line.done) {
        const { stderr } = await this.#process.exited;
        throw new Error(`${this.#name} ${inTime ? 'ended' : 'took too long'}.\n${stderr.slice(-3000)}`);
      }
      if (line.value.startsWith('{')) return JSON.parse(line.value) as T;
    }
  }

  /** The kernel's high-water mark, which is measured the same way for any runtime. Linux only. */
  async peakRssMb(): Promise<number> {
    const status = await readFile(`/proc/${String(this.#process.child.pid)}/status`, 'utf8');
    return (Number(/VmHWM:\s*(\d+)/.exec(status)?.[1]) * 1024) / 1e6;
  }

  /** Lets it end by itself, which is when a profile is written. Its warnings may explain a figure, so they are shown. */
  async [Symbol.asyncDispose](): Promise<void> {
    if (!this.#process.child.stdin.writable) return;
    this.#process.child.stdin.end();
    if (!(await within(10_000, this.#process.exited))) await this.#process.stop();
    const { stderr } = await this.#process.exited;
    if (stderr) console.error(`${this.#name} said: ${stderr.slice(0, 1000)}`);
  }
}
