import { readFile } from 'node:fs/promises';
import path from 'node:path';
import { within } from '../../packages/support/time';
import { type JavaOptions, spawnJava } from '../java';
import { CACHE, VERSIONS } from '../java/toolchain';
import type { LineProcess } from '../process/line-process';
import { bundleProgram, spawnNode } from '../process/node-program';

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

  /** Runs `workers/<name>.ts` on plain Node and the built package. */
  static async node(name: string, flags: readonly string[] = []): Promise<Worker> {
    const outfile = path.join(OUTPUT, `${name}.js`);
    await bundleProgram(path.join(__dirname, 'workers', `${name}.ts`), outfile);
    return new Worker(name, spawnNode([...flags, outfile]));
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
