import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import path from 'node:path';
import { MockCluster } from 'rocketmq-remoting/testing';
import { version } from '../../package.json';
import { until } from '../../scripts/scenario';
import { serveFrames } from '../remoting/server.fixture';
import { cli, launch } from './cli.fixture';
import { connectionFlags } from './connection';
import { COMMANDS } from './main';

let empty;
beforeAll(async () => void (empty = await MockCluster.start()));
afterAll(() => empty.stop());

test('every command has help with examples, and the manual names every option', async () => {
  const manual = readFileSync(path.join(__dirname, '../../docs/cli.md'), 'utf8');
  const overview = await cli(empty, ['--help']);
  for (const { name, flags } of COMMANDS) {
    expect(overview.stdout).toContain(`  ${name} `);
    const { code, stdout } = await cli(empty, [...name.split(' '), '--help']);
    expect([code, stdout]).toEqual([0, expect.stringMatching(new RegExp(`Examples:\n.*rocketmq-remoting ${name}`))]);
    for (const flag of Object.keys({ ...flags, ...connectionFlags })) expect(manual).toContain(`--${flag}`);
  }
});

test.each([
  [[], /Usage:/],
  [['tial'], /no command "tial"/],
  [['dlq'], /dlq list or dlq redrive/],
  [['tail'], /TOPIC is missing/],
  [['tail', 'a', '--form', '1m'], /Did you mean --from/],
  [['dlq', 'redrive', 'g', '--queue', '1'], /no option "--queue"\. "[^"]*--help"/],
  [['dlq', 'discard', 'g', '--ye'], /no option "--ye"\. "[^"]*--help"/],
  [['tail', 'a', '-g', 'g'], /no option "-g"\. "[^"]*--help"/],
  [['tail', 'a', '--tls-insecur'], /--help/],
  [['lag', 'g', 't', '-g', 'g'], /too many arguments/],
  [['find', 'a'], /--key KEY or --id ID/],
  [['find', 'a', '--key', 'two keys'], /one key/],
  [['skip', 'g', 't', '--queue', '0'], /--offset/],
  [['dlq', 'discard', 'g', '--key', '', '--yes'], /one key/],
  [['dlq', 'discard', 'g', '--tags', '', '--yes'], /--tags is empty/],
  [['dlq', 'list', 'g', '--since', '1h', '--until', '2h'], /earlier than until/],
  [['tail', 'a', '--count', 'ten'], /--count must be a whole number/],
  [['tail', 'a', '--tags', 'x', '--tags', 'y'], /given twice/],
  [['tail', 'a', '--tags', 'x,y'], /Separate tags with \|\|/],
  [['tail', 'a', '--from', '1m', '--offset', '3'], /cannot be used together/],
  [['send', 'a', 'two', 'words'], /in quotes/],
  [['send', 'a', '--file', '/no/such/file'], /not a file/],
  [['send', 'a', '--create'], /no line that is not blank/],
  [['reset', 'g', 't'], /--to/],
  [['dlq', 'redrive', 'g', '', '--yes'], /An ID is empty/],
])('%j is a usage error that says why', async (argv, message) => {
  expect(await cli(empty, argv)).toMatchObject({ code: 2, stdout: '', stderr: expect.stringMatching(message) });
});

test('a secret on the command line is refused, and not repeated', async () => {
  const { code, stderr } = await cli(empty, ['lag', 'g', '--secret-key=hunter2']);
  expect([code, stderr]).toEqual([2, expect.stringContaining('ROCKETMQ_SECRET_KEY')]);
  expect(stderr).not.toContain('hunter2');
});

test('with no name server it says how to name one, and a failure is JSON when that is asked for', async () => {
  expect(await launch(['lag', 'g']).done).toMatchObject({ code: 2, stderr: expect.stringContaining('NAMESRV_ADDR') });
  await using broken = await serveFrames((_, socket) => void socket.destroy());
  const { code, stderr } = await launch(['-n', broken.address, 'lag', 'g', '--json']).done;
  expect([code, JSON.parse(stderr).error.code]).toEqual([1, 'CONNECTION_FAILED']);
});

test('mock serves clients until it is interrupted', async () => {
  const mock = launch(['mock', '--port', '0', '--topic', 'orders:1', '--json']);
  const cluster = JSON.parse(await until(() => mock.stdout));
  expect((await cli(cluster, ['send', 'orders', 'hello'])).stdout).toMatch(/^Sent \w+ to broker-a:0@0\.\n$/);
  expect((await cli(cluster, ['tail', 'orders', '--no-follow', '--body'])).stdout).toBe('hello\n');
  mock.interrupt();
  expect((await mock.done).code).toBe(0);
});

describe('as a process', () => {
  function start(argv, env = {}) {
    const child = spawn(process.execPath, ['--import', 'tsx', path.join(__dirname, 'bin.ts'), ...argv], {
      env: { ...process.env, ...env },
    });
    let stderr = '';
    child.stderr.on('data', (chunk) => (stderr += chunk));
    return { child, ended: once(child, 'close').then(([code]) => ({ code, stderr })) };
  }

  test('it prints its version', async () => {
    expect((await start(['--version']).child.stdout.toArray()).join('')).toBe(`${version}\n`);
  });

  test('tail prints a time in the local zone, and reads the same text back', async () => {
    await using cluster = await MockCluster.start();
    cluster.publish([{ topic: 'orders', body: 'a' }]);
    const tail = async (...more) => {
      const { child } = start(['tail', 'orders', '--no-follow', '-n', cluster.namesrvAddr, ...more], {
        TZ: 'Asia/Kolkata',
      });
      return (await child.stdout.toArray()).join('');
    };
    const line = await tail();
    const [time] = line.split(' ');
    expect({ zone: time.slice(-6), time: Date.parse(time) }).toEqual({
      zone: '+05:30',
      time: cluster.messages('orders')[0].storeTimestamp,
    });
    expect(await tail('--from', time.slice(0, -6))).toBe(line);
  });

  test('tail ends quietly on a closed pipe, and on Ctrl-C', async () => {
    await using cluster = await MockCluster.start();
    cluster.publish(Array.from({ length: 2000 }, () => ({ topic: 'orders', body: 'x'.repeat(1000) })));
    const tail = (...more) => start(['tail', 'orders', '--from', 'begin', '-n', cluster.namesrvAddr, ...more]);
    const [piped, interrupted] = [tail(), tail('--queue', '0')];
    piped.child.stdout.once('data', () => piped.child.stdout.destroy());
    interrupted.child.stdout.once('data', () => interrupted.child.kill('SIGINT')).resume();
    expect(await Promise.all([piped.ended, interrupted.ended])).toEqual(Array(2).fill({ code: 0, stderr: '' }));
  });
});
