import { type ChildProcess, spawn, type SpawnOptions } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync } from 'node:fs';
import { Socket } from 'node:net';
import { tmpdir } from 'node:os';
import path from 'node:path';
import type { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';

/** Remembers the last line of process groups it was sent, and cleans up when its input ends. */
const JANITOR = `while read -r line; do groups=$line; done
for group in $groups; do kill -9 "-$group"; done
rm -rf "$0" || { sleep 1; rm -rf "$0"; }`;

/** Whether a child has neither ended nor failed to start. */
export function isRunning(child: ChildProcess): boolean {
  return child.pid !== undefined && child.exitCode === null && child.signalCode === null;
}

/** Signals a child of a {@link Sandbox} and its descendants, and waits for its end. */
export async function endProcess(child: ChildProcess, signal: NodeJS.Signals): Promise<void> {
  if (child.pid === undefined || !isRunning(child)) return;
  child.ref();
  const exited = once(child, 'exit');
  process.kill(-child.pid, signal);
  await exited;
}

/**
 * A temporary folder and the processes that work in it. A small shell process watches a pipe from this one and removes
 * both when the pipe closes, so nothing is left behind even after `kill -9`, and no signal handler is needed.
 */
export class Sandbox {
  readonly folder = mkdtempSync(path.join(tmpdir(), 'rocketmq-remoting-'));
  readonly #children = new Set<ChildProcess>();
  readonly #janitor = spawn('sh', ['-c', JANITOR, this.folder], {
    detached: true,
    stdio: ['pipe', 'ignore', 'ignore'],
  });
  #closed: Promise<void> | undefined;

  constructor() {
    this.#janitor.unref();
    if (this.#janitor.stdin instanceof Socket) this.#janitor.stdin.unref();
  }

  /** Starts a process in the folder, in a process group of its own. */
  spawn(command: string, args: readonly string[], options: SpawnOptions = {}): ChildProcess {
    if (this.#closed) throw new Error(`Cannot start ${command}: its folder has been removed.`);
    const child = spawn(command, args, { cwd: this.folder, ...options, detached: true });
    // A write can race the child's end, which its owner learns of by the exit status.
    child.stdin?.on('error', () => undefined);
    this.#children.add(child);
    this.#tellJanitor();
    child.once('exit', () => {
      this.#children.delete(child);
      this.#tellJanitor();
    });
    return child;
  }

  /** Kills the processes and removes the folder. */
  close(): Promise<void> {
    return (this.#closed ??= (async () => {
      await Promise.all([...this.#children].map((child) => endProcess(child, 'SIGKILL')));
      this.#janitor.ref();
      this.#janitor.stdin.end();
      await once(this.#janitor, 'exit');
    })());
  }

  #tellJanitor(): void {
    this.#janitor.stdin.write(`${[...this.#children].map((child) => child.pid).join(' ')}\n`);
  }
}

/** All that a child with piped output prints, once it has ended. */
export async function outputOf(child: ChildProcess): Promise<{ stdout: string; stderr: string }> {
  const [stdout, stderr] = await Promise.all([
    text(child.stdout as Readable),
    text(child.stderr as Readable),
    once(child, 'exit'),
  ]);
  return { stdout, stderr };
}
