import { build } from 'esbuild';
import { type LineProcess, spawnLines } from './line-process';

/**
 * Joins a TypeScript program into one file for plain Node, so that no transpiler counts in its time or memory.
 * @param alias packages to take in from these files. All others are left to `require`.
 */
export async function bundleProgram(entry: string, outfile: string, alias: Record<string, string> = {}): Promise<void> {
  await build({
    entryPoints: [entry],
    outfile,
    alias,
    bundle: true,
    platform: 'node',
    packages: 'external',
    tsconfigRaw: {},
  });
}

/** Starts the Node that runs this process. */
export function spawnNode(args: readonly string[]): LineProcess {
  return spawnLines(process.execPath, () => args);
}
