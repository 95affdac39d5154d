import { until } from '../../scripts/scenario';
import { Flag, MAX_FRAME_BYTES } from './command';
import { Connection } from './connection';
import { RemotingClient } from './remoting-client';
import { frameOf, serveFrames } from './server.fixture';
import { now, sleep } from '../support/time';

const [ECHO, IGNORE, SLOW] = [1, 2, 3];
async function answer({ code, ext, body }) {
  if (code === SLOW) await sleep(Number(ext.ms));
  return code === IGNORE ? undefined : { code: 0, ext, body };
}

function newClient(options = {}) {
  const losses = [];
  const client = new RemotingClient({ onDisconnect: (_, error) => losses.push(error), ...options });
  const ask = (server, code, timeoutMs = 20_000, ext = {}) =>
    client.to(server.address).request({ code, ext }, timeoutMs);
  return { client, losses, ask, [Symbol.dispose]: () => client.close() };
}

const block = (ms) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);

test('requests share one connection, and each gets its own reply in whatever order', async () => {
  await using server = await serveFrames(answer);
  using user = newClient();
  const delays = Array.from({ length: 500 }, (_, index) => String((index * 7) % 40));
  const replies = await Promise.all(delays.map((ms) => user.ask(server, SLOW, undefined, { ms })));
  expect([replies.map(({ ext }) => ext.ms), server.sockets.length]).toEqual([delays, 1]);
});

test('a timeout fails that request alone, and its late reply is ignored', async () => {
  await using server = await serveFrames(answer);
  using user = newClient();
  let release;
  await using holder = await serveFrames((command) =>
    new Promise((resolve) => (release = resolve)).then(() => answer(command)),
  );
  const patient = user.ask(server, SLOW, undefined, { ms: 200 });
  await expect(user.ask(server, IGNORE, 20)).rejects.toMatchObject({ code: 'TIMEOUT', retriable: true });
  await expect(user.ask(holder, ECHO, 20, { n: 1 })).rejects.toThrow(/request 1 within 20 ms\. Check that it is up/);
  await until(() => release);
  release();
  const next = user.ask(holder, ECHO, undefined, { n: 2 });
  await until(() => holder.received.length === 2);
  release();
  expect([(await next).ext.n, (await patient).code, user.losses]).toEqual(['2', 0, []]);
});

test.each([
  ['while dialling', false, () => undefined],
  ['before the request is written', true, () => undefined],
  ['after it is written', true, () => new Promise(process.nextTick)],
])('an event loop that is blocked %s causes no timeout', async (_, connected, pause) => {
  await using server = await serveFrames(answer);
  using user = newClient();
  if (connected) await user.ask(server, ECHO);
  const reply = user.ask(server, SLOW, 600, { ms: 10 });
  await pause();
  block(750);
  expect((await reply).code).toBe(0);
});

test.concurrent.each([2600, 200])(
  'a silent connection is replaced, with requests that wait %d ms',
  async (timeoutMs) => {
    await using server = await serveFrames((command, socket) => socket !== server.sockets[0] && answer(command));
    using user = newClient();
    await until(() => user.ask(server, ECHO, timeoutMs));
    expect([server.sockets.length, user.losses[0].message]).toEqual([2, expect.stringContaining('went silent')]);
  },
);

test.concurrent('a connection that answers others is kept when one request times out', async () => {
  await using server = await serveFrames(answer);
  using user = newClient();
  const lost = expect(user.ask(server, IGNORE, 2600)).rejects.toMatchObject({ code: 'TIMEOUT' });
  await user.ask(server, ECHO);
  await lost;
  expect(user.losses).toEqual([]);
});

/** Writes what it is given to a socket in order, 1,000 bytes every 10 ms. */
function trickle() {
  let [waiting, target] = [Buffer.alloc(0)];
  const timer = setInterval(() => {
    if (waiting.length > 0) target.write(waiting.subarray(0, 1000));
    waiting = waiting.subarray(1000);
  }, 10);
  const reply = ({ code, opaque, ext }, socket) => {
    target = socket;
    const frame = frameOf({ code: 0, body: Buffer.alloc(Number(ext.bytes ?? 0)) }, opaque);
    if (code !== IGNORE) waiting = Buffer.concat([waiting, frame]);
  };
  return { reply, [Symbol.dispose]: () => clearInterval(timer) };
}

test.concurrent('a reply that is still arriving does not time out, nor does one that waits behind it', async () => {
  using link = trickle();
  await using server = await serveFrames(link.reply);
  using user = newClient();
  const replies = await Promise.all([200_000, 1].map((bytes) => user.ask(server, ECHO, 1000, { bytes })));
  expect(replies.map(({ body }) => body.length)).toEqual([200_000, 1]);
});

test.concurrent('a request that is never answered times out although the connection is never idle', async () => {
  using link = trickle();
  await using server = await serveFrames(link.reply);
  using user = newClient();
  let outcome;
  user.ask(server, IGNORE, 500).catch((error) => (outcome = error));
  const keepBusy = async () => {
    for (let round = 0; round < 50 && !outcome; round++) await user.ask(server, ECHO, 500, { bytes: 20_000 });
    return outcome?.code;
  };
  expect(await Promise.all([keepBusy(), keepBusy()])).toEqual(['TIMEOUT', 'TIMEOUT']);
  expect(user.losses).toEqual([]);
});

test.concurrent('a connection that stops in the middle of a reply is dropped', async () => {
  const half = ({ opaque }) => frameOf({ code: 0, body: Buffer.alloc(1000) }, opaque).subarray(0, 500);
  await using server = await serveFrames((command, socket) => void socket.write(half(command)));
  using user = newClient();
  await expect(user.ask(server, ECHO, 1000)).rejects.toMatchObject({ code: 'TIMEOUT' });
  expect(user.losses).toMatchObject([{ message: expect.stringContaining('went silent') }]);
});

test('a request that timed out while dialling is not sent once the connection is there', async () => {
  await using server = await serveFrames(answer);
  const ignore = () => undefined;
  const connection = new Connection({ address: server.address, delayMs: 2000, onAnswered: ignore, onClose: ignore });
  const patient = connection.request({ code: ECHO }, 20_000);
  await expect(connection.request({ code: SLOW }, 20)).rejects.toMatchObject({ code: 'TIMEOUT' });
  await patient;
  await connection.request({ code: ECHO }, 20_000);
  connection.close();
  expect(server.received.map(({ code }) => code)).toEqual([ECHO, ECHO]);
});

test('a request goes ahead of bulk that the socket has no room for yet', async () => {
  await using server = await serveFrames(({ code }) => ({ code }));
  using user = newClient();
  await user.ask(server, ECHO);
  const body = Buffer.alloc(2_000_000);
  const bulk = Array.from({ length: 30 }, () =>
    user.client.to(server.address).request({ code: SLOW, body }, 20_000, true),
  );
  await Promise.all([...bulk, user.ask(server, ECHO)]);
  expect(server.received.findLastIndex(({ code }) => code === ECHO)).toBeLessThan(15);
});

test('a server that keeps hanging up is dialled less and less often, and used again once it answers', async () => {
  let broken = true;
  await using server = await serveFrames((command, socket) => (broken ? void socket.destroy() : answer(command)));
  using user = newClient();
  const startedAt = now();
  for (let attempt = 0; attempt < 6; attempt++) {
    await expect(user.ask(server, ECHO)).rejects.toMatchObject({ code: 'CONNECTION_FAILED', retriable: true });
  }
  expect(now() - startedAt).toBeGreaterThan(0.7 * (25 + 50 + 100 + 200 + 400));
  expect(user.client.isFailing(server.address)).toBe(true);
  broken = false;
  await user.ask(server, ECHO);
  expect(user.client.isFailing(server.address)).toBe(false);
});

test.each([
  ['an unknown encoding', '0000000409000000'],
  ['a header that is not JSON', '00000005000000017b'],
  ['no bytes', '00000000'],
  ['a length over the limit', '7fffffff'],
])('a frame with %s closes that connection only', async (_, hex) => {
  await using bad = await serveFrames(answer);
  await using good = await serveFrames(answer);
  using user = newClient();
  await Promise.all([user.ask(bad, ECHO), user.ask(good, ECHO)]);
  const waiting = user.ask(bad, IGNORE);
  bad.sockets[0].write(Buffer.from(hex, 'hex'));
  await expect(waiting).rejects.toMatchObject({ retriable: true, message: expect.stringContaining('bad frame') });
  await Promise.all([user.ask(bad, ECHO), user.ask(good, ECHO)]);
  expect([bad.sockets.length, good.sockets.length]).toEqual([2, 1]);
});

test("a server's requests are answered, except one-way ones, and an oversize answer becomes an error", async () => {
  await using server = await serveFrames((command) => command.flag === 0 && answer(command));
  const onRequest = async ({ code }) => ({ code: 0, body: Buffer.alloc(code === 9 ? MAX_FRAME_BYTES : 1) });
  using user = newClient({ onRequest });
  await user.ask(server, ECHO);
  server.sockets[0].write(
    Buffer.concat([frameOf({ code: 7 }, 70, Flag.ONE_WAY), frameOf({ code: 8 }, 80, 0), frameOf({ code: 9 }, 90, 0)]),
  );
  await until(() => server.received.length >= 3);
  expect(server.received.slice(1)).toMatchObject([
    { opaque: 80, code: 0 },
    { opaque: 90, code: 1 },
  ]);
});

test('an oversize request is refused and harms no other; closing rejects what is in flight', async () => {
  await using server = await serveFrames(answer);
  using user = newClient();
  const waiting = user.ask(server, IGNORE);
  const oversize = user.client.to(server.address).request({ code: ECHO, body: Buffer.alloc(MAX_FRAME_BYTES) }, 1000);
  await expect(oversize).rejects.toMatchObject({ code: 'LIMIT_EXCEEDED' });
  await user.ask(server, ECHO);
  user.client.close();
  await expect(waiting).rejects.toThrow('closed by this client');
  expect(() => user.client.to(server.address)).toThrow('shut down');
  await until(() => server.sockets[0].destroyed);
});
