import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { startCluster } from './cluster';
import { runMain } from './cluster/run-main';
import { parseVersion, ROOT, VERSIONS } from './java/toolchain';

/** What `--short` runs besides the scenarios, on the newest servers only. With all the rest, CI would take over 20 minutes. */
const SHORT_REAL_TESTS = '/(conformance|pop|security|java-member|rabbitmq|parking)\\.real\\.test';

/** Runs the scenario and real tests on each RocketMQ version, or on `--version X`. Other arguments go to Jest. */
runMain(async () => {
  const args = process.argv.slice(2).flatMap((arg) => (arg.startsWith('--version=') ? arg.split('=') : [arg]));
  const isShort = args.includes('--short');
  if (isShort) args.splice(args.indexOf('--short'), 1, '\\.scenario\\.test');
  const at = args.indexOf('--version');
  const versions = at < 0 ? VERSIONS : [parseVersion(args.splice(at, 2)[1] ?? '')];
  const failed: string[] = [];
  for (const version of versions) {
    await using cluster = await startCluster({ version, brokers: 2 });
    console.log(`Testing on RocketMQ ${version} at ${cluster.namesrvAddr}`);
    // The RabbitMQ tests do not depend on the RocketMQ version.
    const onlyOnce = version === versions[0] ? {} : { SKIP_RABBITMQ: '1' };
    const extras = isShort && version === versions[0] ? [SHORT_REAL_TESTS] : [];
    const env = {
      ...process.env,
      ...onlyOnce,
      ...(isShort && { NEWEST_RABBITMQ_ONLY: '1' }),
      ROCKETMQ_CLUSTER: version,
      NAMESRV_ADDR: cluster.namesrvAddr,
    };
    const jest = spawn(process.execPath, [require.resolve('jest/bin/jest'), ...extras, ...args], {
      cwd: ROOT,
      env,
      stdio: 'inherit',
    });
    await once(jest, 'exit');
    if (jest.exitCode !== 0) failed.push(version);
  }
  if (failed.length > 0) throw new Error(`Tests failed on RocketMQ ${failed.join(' and ')}.`);
});
