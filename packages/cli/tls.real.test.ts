import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import net from 'node:net';
import { tmpdir } from 'node:os';
import path from 'node:path';
import tls from 'node:tls';
import { MockCluster } from 'rocketmq-remoting/testing';
import { setUpTls } from '../../scripts/cluster/security';
import { splitAddress } from '../remoting/address';
import { listen } from '../remoting/server.fixture';
import { cli } from './cli.fixture';

// This needs OpenSSL but no RocketMQ, so once is enough.
(process.env.ROCKETMQ_CLUSTER === '5.5.1' ? describe : describe.skip)('the TLS options', () => {
  let folder;
  beforeAll(() => setUpTls((folder = mkdtempSync(path.join(tmpdir(), 'rocketmq-cli-'))), 'mutual'));
  afterAll(() => rmSync(folder, { recursive: true }));
  const file = (name) => path.join(folder, name);

  /** A TLS server in front of a plain one. `edit` may change the replies, read as Latin-1. */
  function front(address, requestCert, edit = (text) => text) {
    const [ca, cert, key] = ['ca.pem', 'server.pem', 'server.key'].map((name) => readFileSync(file(name)));
    const server = tls.createServer({ ca, cert, key, requestCert }, (client) => {
      const upstream = net.connect(splitAddress(address)).setEncoding('latin1');
      upstream.on('data', (text) => client.write(edit(text), 'latin1')).on('error', () => client.destroy());
      client.on('close', () => upstream.destroy()).on('error', () => undefined);
      client.pipe(upstream);
    });
    return listen(server);
  }

  /** Tails a topic of one message through TLS. File names in `options` are those of the test's folder. */
  async function tail(options, { mutual = false } = {}) {
    await using mock = await MockCluster.start({ topics: { orders: 1 } });
    mock.publish({ topic: 'orders', body: 'hello' });
    const plainBroker = mock.addressOf('broker-a');
    await using broker = await front(plainBroker, mutual);
    // Both ports are ephemeral ones of five digits, so the frame keeps its length.
    await using namesrv = await front(mock.namesrvAddr, mutual, (text) => text.replaceAll(plainBroker, broker.address));
    const args = options.split(' ').map((word) => (/\.(pem|key)$/.test(word) ? file(word) : word));
    return await cli({ namesrvAddr: namesrv.address }, ['tail', 'orders', '--no-follow', '--body', ...args]);
  }

  test.each([
    ['--tls-ca ca.pem', {}],
    ['--tls-insecure', {}],
    ['--tls-ca ca.pem --tls-servername server', {}],
    ['--tls-ca ca.pem --tls-cert client.pem --tls-key client.key', { mutual: true }],
  ])('%s reads a message', async (options, servers) => {
    expect(await tail(options, servers)).toMatchObject({ code: 0, stdout: 'hello\n', stderr: '' });
  });

  test.each([
    ['--tls', {}, 1, /not trusted.*--tls-ca/],
    ['--tls-ca ca.pem --tls-servername mq.example', {}, 1, /does not name.*--tls-servername/],
    ['--tls-ca ca.pem', { mutual: true }, 1, /client certificate.*--tls-cert/],
    ['--count 1', {}, 1, /speaks TLS.*--tls/],
    ['--tls-ca absent.pem', {}, 2, /--tls-ca cannot be read: ENOENT/],
    ['--tls-cert client.pem', {}, 2, /must be given together.*--tls-key/],
    ['--tls-cert client.pem --tls-key server.key', {}, 2, /key belongs to cert.*--tls-key/],
  ])('%s with the servers %j fails, and names the option to mend', async (options, servers, code, words) => {
    expect(await tail(options, servers)).toMatchObject({ code, stdout: '', stderr: expect.stringMatching(words) });
  });
});
