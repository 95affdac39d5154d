import type { ChildProcessWithoutNullStreams } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { text } from 'node:stream/consumers';
import { Sandbox } from './sandbox';

/** A running program. It keeps this process alive, and never outlives it. */
export interface LineProcess {
  readonly child: ChildProcessWithoutNullStreams;
  /** Its standard output, line by line, kept until it is read. */
  readonly lines: AsyncIterableIterator<string>;
  /** Resolves once it has ended and its temporary home folder is gone. */
  readonly exited: Promise<{ code: number | null; stderr: string }>;
  /** Sends `signal` (default SIGKILL) and waits for the end. */
  stop(signal?: NodeJS.Signals): Promise<void>;
}

/**
 * Starts a program in a sandbox of its own, which ends with it.
 * @param argsFor gives the arguments, which may name the sandbox's folder
 */
export function spawnLines(command: string, argsFor: (folder: string) => readonly string[]): LineProcess {
  const sandbox = new Sandbox();
  // Any other command may be a version manager's shim, which needs the real home folder.
  const env = command === process.execPath ? { ...process.env, HOME: sandbox.folder } : process.env;
  const child = sandbox.spawn(command, argsFor(sandbox.folder), { env }) as ChildProcessWithoutNullStreams;
  const exited = Promise.all([text(child.stderr), once(child, 'exit')])
    .then(([stderr]) => ({ code: child.exitCode, stderr }))
    .finally(() => sandbox.close());
  return {
    child,
    lines: createInterface({ input: child.stdout })[Symbol.asyncIterator](),
    exited,
    async stop(signal = 'SIGKILL') {
      child.kill(signal);
      await exited;
    },
  };
}
