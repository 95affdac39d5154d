import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { createServer } from 'node:net';
import { sleep } from '../../packages/support/time';

test.each(['SIGKILL', 'SIGINT'])('a sandbox leaves no process or folder when its owner gets %s', async (signal) => {
  const server = createServer();
  await once(server.listen(0, '127.0.0.1'), 'listening');
  // The inner process shows that it is alive by holding a connection open.
  const inner = `require('net').connect(${server.address().port}, '127.0.0.1').write(process.cwd())`;
  const outer = `new (require('./sandbox.ts').Sandbox)().spawn(process.execPath, ['-e', ${JSON.stringify(inner)}]); console.log('watched')`;
  const owner = spawn(process.execPath, ['-r', require.resolve('tsx/cjs'), '-e', outer], {
    cwd: __dirname,
    detached: true,
  });
  const watched = once(owner.stdout, 'data');
  const [socket] = await once(server, 'connection');
  server.close();
  const folder = String(await once(socket, 'data'));
  expect(existsSync(folder)).toBe(true);

  await watched;
  process.kill(-owner.pid, signal);

  await once(socket, 'close');
  while (existsSync(folder)) await sleep(20);
});
