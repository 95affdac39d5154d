import { createHmac } from 'node:crypto';
import { performance } from 'node:perf_hooks';
import { inspect } from 'node:util';
import { RequestCode, until } from '../../scripts/scenario';
import { readOptions } from '../support/options';
import { serveFrames } from '../remoting/server.fixture';
import { sleep } from '../support/time';
import { clientRules } from './client-options';
import { failureOf } from './clients.fixture';
import { MQClientManager } from './mq-client-manager';
import { Transport } from './transport';

const configOf = (options) => readOptions('client', { namesrvAddr: '127.0.0.1:1', ...options }, clientRules);
const keys = (n) => ({ accessKey: `user-${n}`, secretKey: `secret-${n}`, securityToken: `token-${n}` });
const OK = { code: 0 };

async function connect(options, answer = () => OK) {
  const server = await serveFrames(answer);
  const transport = new Transport(configOf(options), {});
  const ask = (ext = {}, body = undefined) => transport.request(server.address, { code: 11, ext, body });
  const users = () => server.received.map(({ ext }) => ext.AccessKey);
  return { server, transport, ask, users, [Symbol.asyncDispose]: () => (transport.close(), server.close()) };
}

function skipAhead(ms) {
  const clock = performance.now.bind(performance);
  jest.spyOn(performance, 'now').mockImplementation(() => clock() + ms);
}

afterEach(() => jest.restoreAllMocks());

describe('credentials', () => {
  test('the signature covers every value in key order, and then the body', async () => {
    await using link = await connect({ credentials: { ...keys(1), secretKey: 'secret-1\n' } });
    await link.ask({ b: 2, a: 'é', Z: true, empty: '', none: undefined }, Buffer.from('body'));
    const Signature = createHmac('sha1', 'secret-1').update('user-1token-1trueé2body').digest('base64');
    expect(link.server.received[0].ext).toMatchObject({ AccessKey: 'user-1', SecurityToken: 'token-1', Signature });
  });

  test('the function is called once for many requests, and again after 30 s without holding any up', async () => {
    const credentials = jest.fn().mockResolvedValueOnce(keys(1)).mockResolvedValue(keys(2));
    await using link = await connect({ credentials });
    await Promise.all([link.ask(), link.ask()]);
    skipAhead(31_000);
    await link.ask();
    await link.ask();
    expect([link.users(), credentials.mock.calls.length]).toEqual([['user-1', 'user-1', 'user-1', 'user-2'], 2]);
  });

  test.each([
    ['ACL 2.0', { code: 16 }],
    ['ACL 1.0', { code: 1, remark: 'org.apache.rocketmq.acl.common.AclException: Check signature failed' }],
  ])('a request that %s denies is sent again if the credentials have rotated, and only then', async (_, denial) => {
    let [given, valid] = [1, 1];
    await using link = await connect({ credentials: () => keys(given) }, ({ ext }) =>
      ext.AccessKey === `user-${valid}` ? OK : denial,
    );
    await link.ask();
    valid = 2;
    skipAhead(1500);
    expect((await link.ask()).code).toBe(denial.code);
    given = 2;
    jest.restoreAllMocks();
    skipAhead(3000);
    expect([(await link.ask()).code, link.users()]).toEqual([0, ['user-1', 'user-1', 'user-1', 'user-2']]);
  });

  test('a function that fails at first fails the request; later the old credentials go on serving', async () => {
    const credentials = jest.fn().mockRejectedValue(new Error('vault says secret-0'));
    await using link = await connect({ credentials });
    const message = 'The credentials function failed.';
    await expect(link.ask()).rejects.toMatchObject({ code: 'CREDENTIALS_UNAVAILABLE', retriable: true, message });
    credentials.mockResolvedValueOnce(keys(1));
    await link.ask();
    skipAhead(31_000);
    await link.ask();
    await until(() => credentials.mock.calls.length === 3);
    expect([(await link.ask()).code, link.users().at(-1)]).toEqual([0, 'user-1']);
  });

  test('a refusal that echoes a token has it blanked, also just after a rotation', async () => {
    const credentials = jest.fn().mockReturnValueOnce(keys(1)).mockReturnValue(keys(2));
    await using link = await connect({ credentials }, ({ ext }) => ({ code: 1, remark: `bad ${ext.SecurityToken}!` }));
    await link.ask();
    skipAhead(31_000);
    for (const reply of [await link.ask(), await link.ask()]) {
      expect(link.transport.refusal('broker-a', 11, '', reply).message).toContain('"bad ***!"');
    }
  });

  test.each([
    [{ credentials: 'user:s3cret' }, 'must be { accessKey, secretKey }'],
    [{ credentials: { accessKey: 'a', secretKey: 53_000_003 } }, 'credentials.secretKey must be a string'],
    [{ secretKey: 's3cret' }, 'has no option "secretKey"'],
    [{ tls: '-----BEGIN s3cret' }, 'options for tls.connect'],
    [{ tls: { ca: ['./ca.pem'] } }, 'tls.ca must be PEM text'],
    [{ tls: { key: '-----BEGIN s3cret' } }, 'must be given together'],
    [{ tls: { cert: '-----BEGIN', key: '-----BEGIN s3cret' } }, 'tls cannot be used'],
    [{ tls: { pfx: Buffer.alloc(1), passphrase: 53_000_003 } }, 'tls cannot be used'],
  ])('%j is refused without repeating the secret', async (options, words) => {
    const error = await failureOf(Promise.resolve(options).then(configOf));
    expect(error.message).toContain(words);
    expect(inspect(error)).not.toMatch(/s3cret|53000003/);
  });
});

test.each([
  ['throws', { doBeforeRequest: () => JSON.parse('{') }, 0],
  ['rejects', { doBeforeRequest: () => Promise.reject(new Error('no')) }, 0],
  ['hangs', { doBeforeRequest: () => new Promise(() => undefined) }, 0],
  ['rejects on the reply', { doAfterResponse: () => Promise.reject(new Error('no')) }, 1],
])('an rpcHook that %s fails the request, and not the process', async (_, rpcHook, sent) => {
  await using link = await connect({ rpcHook, requestTimeoutMs: sent ? 20_000 : 20 });
  await expect(link.ask()).rejects.toMatchObject({ code: 'HOOK_FAILED' });
  expect(link.server.received).toHaveLength(sent);
});

test('behind a proxy, a large pull reply has its connection to itself, and closing ends every pull', async () => {
  const busy = new Set();
  let [collisions, hang] = [0, false];
  await using link = await connect({}, async ({ code }, socket) => {
    if (hang) return undefined;
    if (busy.has(socket)) collisions++;
    busy.add(socket);
    await sleep(2);
    busy.delete(socket);
    return { code: 0, ext: { TRACE_ON: 'true' }, body: Buffer.alloc(code === RequestCode.PULL_MESSAGE ? 70_000 : 0) };
  });
  const heartbeat = () => link.transport.request(link.server.address, { code: RequestCode.HEART_BEAT, ext: {} });
  const pulls = () => Array.from({ length: 60 }, () => link.ask());
  await heartbeat();
  await Promise.all([...pulls(), heartbeat()]);
  expect([collisions, link.server.sockets.length]).toEqual([0, 17]);

  hang = true;
  const failures = [...pulls(), link.ask({ suspendTimeoutMillis: 5000 })].map(failureOf);
  link.transport.close();
  await Promise.all(failures);
  await until(() => link.server.sockets.every((socket) => socket.destroyed));
});

describe('MQClientManager', () => {
  const manager = MQClientManager.getInstance();
  const base = { namesrvAddr: '127.0.0.1:1;127.0.0.1:2', credentials: keys(1), tls: { servername: 'mq' } };

  test.each([
    [{ namesrvAddr: ['127.0.0.1:2', '127.0.0.1:1'], credentials: keys(1), tls: { servername: 'mq' } }, true],
    [{ namesrvAddr: '127.0.0.1:1' }, false],
    [{ instanceName: 'other' }, false],
    [{ namespace: 'ns' }, false],
    [{ namespaceV2: 'ns' }, false],
    [{ credentials: { ...keys(1), secretKey: 'other' } }, false],
    [{ credentials: () => keys(1) }, false],
    [{ tls: { servername: 'mq', rejectUnauthorized: false } }, false],
    [{ rpcHook: { doBeforeRequest() {} } }, false],
  ])('with %j, sharing is %s', (change, shared) => {
    const instances = [base, { ...base, ...change }].map((options) => manager.acquire(configOf(options)));
    expect([new Set(instances).size, new Set(instances.map((it) => it.clientId)).size]).toEqual(
      shared ? [1, 1] : [2, 2],
    );
    for (const instance of instances) manager.release(instance);
  });

  test('an instance stays open until its last user has gone', async () => {
    await using server = await serveFrames(() => ({ code: 17 }));
    const acquire = () => manager.acquire(configOf({ namesrvAddr: server.address }));
    const [instance] = [acquire(), acquire()];
    manager.release(instance);
    expect(await instance.routes.refresh('t')).toBeUndefined();
    manager.release(instance);
    await until(() => server.sockets[0].destroyed);
    await expect(instance.routes.refresh('t')).rejects.toThrow('shut down');
    const fresh = acquire();
    manager.release(fresh);
    expect(fresh).not.toBe(instance);
  });
});
