/**
 * Asks servers how they are. This uses none of the client's code, so that a fault in the client shows as a failed test
 * rather than as a cluster that never starts.
 */
import { readFileSync } from 'node:fs';
import net from 'node:net';
import tls from 'node:tls';
import type { Certificates } from './security';

const GET_BROKER_CLUSTER_INFO = 106;

/** A server on loopback, and what it takes to connect if it has TLS. */
export interface Target {
  readonly port: number;
  readonly certificates?: Certificates | undefined;
}

function frame(code: number, extFields: Record<string, string> = {}, body = ''): Buffer {
  const header = JSON.stringify({ code, extFields, flag: 0, language: 'JAVA', opaque: 1, version: 0 });
  const request = Buffer.concat([Buffer.alloc(8), Buffer.from(header + body)]);
  request.writeInt32BE(request.length - 4, 0);
  request.writeInt32BE(header.length, 4);
  return request;
}

/** A frame that a name server answers with its brokers, and a broker with a prompt refusal. */
export function clusterInfoRequest(): Buffer {
  return frame(GET_BROKER_CLUSTER_INFO);
}

/** Sends one request, and gives the JSON body of the reply. Gives undefined if there is no reply or no body. */
export async function ask<T>(
  { port, certificates }: Target,
  ...request: Parameters<typeof frame>
): Promise<T | undefined> {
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
  socket.write(frame(...request));
  let reply = Buffer.alloc(0);
  try {
    for await (const chunk of socket) {
      reply = Buffer.concat([reply, chunk as Buffer]);
      if (reply.length >= 4 && reply.length >= 4 + reply.readInt32BE(0)) break;
    }
    const body = reply.toString('utf8', 8 + reply.readUIntBE(5, 3));
    // Java writes numeric keys without quotes.
    return JSON.parse(body.replace(/([{,])(-?\d+):/g, '$1"$2":')) as T;
  } catch {
    return undefined;
  }
}

/** The addresses that a name server lists under a broker name, by broker id. The master's id is 0. */
export async function listedAddresses(nameServer: Target, brokerName: string): Promise<Record<string, string>> {
  type Info = { brokerAddrTable: Record<string, { brokerAddrs: Record<string, string> }> };
  return (await ask<Info>(nameServer, GET_BROKER_CLUSTER_INFO))?.brokerAddrTable[brokerName]?.brokerAddrs ?? {};
}
