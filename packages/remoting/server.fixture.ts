import { once } from 'node:events';
import net from 'node:net';
import { encodeFrame, Flag, HeaderEncoding } from './command';
import { FrameReader } from './frame-reader';

/** Opens any kind of server on loopback until the end of an `await using` block. */
export async function listen(server, port = 0) {
  const sockets = [];
  server.on('connection', (socket) => sockets.push(socket.on('error', () => undefined)));
  await once(server.listen(port, '127.0.0.1'), 'listening');
  const close = async () => {
    for (const socket of sockets) socket.destroy();
    await new Promise((resolve) => server.close(resolve));
  };
  ({ port } = server.address());
  return { address: `127.0.0.1:${port}`, port, server, sockets, close, [Symbol.asyncDispose]: close };
}

export const frameOf = (payload, opaque, flag = Flag.RESPONSE) =>
  encodeFrame(payload, { encoding: HeaderEncoding.JSON, version: 515, opaque, flag });

/** A server that replies with what `answer(command, socket)` gives, if anything. `received` has every frame. */
export async function serveFrames(answer, port) {
  const received = [];
  const server = net.createServer((socket) => {
    const reader = new FrameReader(async (command) => {
      received.push(command);
      const reply = await answer(command, socket);
      if (reply) socket.write(frameOf(reply, command.opaque));
    });
    socket.on('data', (chunk) => reader.push(chunk));
  });
  return { ...(await listen(server, port)), received };
}
