import { createRequire } from 'node:module';
import path from 'node:path';
import { compileFunction } from 'node:vm';
import { buildSync } from 'esbuild';
import type * as Client from '../../../packages';
import type * as PushImpl from '../../../packages/consumer/push/default-mq-push-consumer-impl';
import type * as Container from '../../../packages/container';
import type { Platform } from '../../../packages/support/platform';
import type * as Mock from '../../../test-broker';

export type Library = typeof Client & typeof Container & typeof PushImpl;

/** Loads a fresh copy of every module, as a new process would, on the given platform. */
export type Program<T> = (platform: Platform) => T;

export interface Programs {
  readonly client: Program<Library>;
  readonly mock: Program<typeof Mock>;
}

const ROOT = path.resolve(__dirname, '../../..');
const PUSH_IMPL = './packages/consumer/push/default-mq-push-consumer-impl';
const SEAM = /^\.[./]*(\/packages)?(\/support)?\/platform$/;

/** @param clientRoot the checkout whose client is run, against this one's mock */
export function buildPrograms(clientRoot = ROOT): Programs {
  return {
    client: build('client', clientRoot, ['./packages', './packages/container', PUSH_IMPL]),
    mock: build('mock', ROOT, ['./test-broker']),
  };
}

function build<T>(name: string, root: string, entries: readonly string[]): Program<T> {
  const { outputFiles } = buildSync({
    stdin: { contents: entries.map((entry) => `export * from '${entry}';`).join('\n'), resolveDir: path.resolve(root) },
    bundle: true,
    write: false,
    platform: 'node',
    target: 'node20',
    packages: 'external',
    external: ['*/platform'],
  });
  const evaluate = compileFunction(outputFiles[0]?.text ?? '', ['module', 'require'], { filename: `${name}-bundle` });
  const requireReal: (id: string) => unknown = createRequire(__filename);
  return (platform) => {
    const module = { exports: {} };
    evaluate.call(undefined, module, (id: string): unknown => (SEAM.test(id) ? { platform } : requireReal(id)));
    return module.exports as T;
  };
}
