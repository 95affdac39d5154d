import { execFile } from 'node:child_process';
import { readdirSync } from 'node:fs';
import path from 'node:path';
import { promisify } from 'node:util';

const FOLDER = path.join(__dirname, 'examples');
// Each example starts a mock of its own unless NAMESRV_ADDR names a cluster, as it does under test:real.
const real = process.env.ROCKETMQ_CLUSTER !== undefined;
const examples = real ? ['quick-start.ts'] : readdirSync(FOLDER).filter((file) => file.endsWith('.ts'));
const env = real ? process.env : { ...process.env, NAMESRV_ADDR: undefined };

test.each(examples)('%s runs to its end and exits by itself', async (file) => {
  const run = promisify(execFile)(process.execPath, ['--import', 'tsx', path.join(FOLDER, file)], {
    env,
    timeout: 55_000,
  });
  await expect(run).resolves.toBeDefined();
});
