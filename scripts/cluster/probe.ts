import { readFileSync } from 'node:fs';
import net from 'node:net';
import tls from 'node:tls';
import type { Certificates } from './security';

const GET_BROKER_CLUSTER_INFO = 106;

/** A frame that a name server answers with its brokers, and a broker with a prompt refusal. */
export function clusterInfoRequest(): Buffer {
  const header = JSON.stringify({ code: GET_BROKER_CLUSTER_INFO, flag: 0, language: 'JAVA', opaque: 1, version: 0 });
  const request = Buffer.concat([Buffer.alloc(8), Buffer.from(header)]);
  request.writeInt32BE(header.length + 4, 0);
  request.writeInt32BE(header.length, 4);
  return request;
}

/**
 * Whether the name server knows the broker at `brokerAddr`. This uses none of the client's code, so that a fault in
 * the client shows as a failed test rather than as a cluster that never starts.
 */
export async function isRegistered(port: number, brokerAddr: string, certificates?: Certificates): Promise<boolean> {
  const target = { host: '127.0.0.1', port };
  const socket = certificates
    ? tls.connect({
        ...target,
        ca: readFileSync(certificates.caPath),
        cert: readFileSync(certificates.clientCertPath),
        key: readFileSync(certificates.clientKeyPath),
      })
    : net.connect(target);
  socket.setTimeout(10_000, () => socket.destroy());
  socket.write(clusterInfoRequest());
  let reply = Buffer.alloc(0);
  try {
    for await (const chunk of socket) {
      reply = Buffer.concat([reply, chunk as Buffer]);
      if (reply.length >= 4 && reply.length >= 4 + reply.readInt32BE(0)) break;
    }
  } catch {
    return false;
  }
  return reply.includes(`"${brokerAddr}"`);
}
