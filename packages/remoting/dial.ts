import net from 'node:net';
import type tls from 'node:tls';
import { splitAddress } from './address';
import { ConnectionError, messageOf, quote, type RocketMQError, TlsError } from '../support/errors';
import { platform } from '../support/platform';

/** Every socket reads into this; `FrameReader` copies frames out before the next read. */
let readBuffer: Buffer | undefined;

export interface DialOptions {
  readonly address: string;
  readonly tls: tls.ConnectionOptions | undefined;
  readonly onReady: () => void;
  /** `chunk` is overwritten after the call. */
  readonly onBytes: (chunk: Buffer, size: number) => void;
}

/** Opens a plain or TLS socket. */
export function dial({ address, tls: tlsOptions, onReady, onBytes }: DialOptions): net.Socket {
  const { host, port } = splitAddress(address);
  const buffer = (readBuffer ??= Buffer.allocUnsafeSlow(256 * 1024));
  const callback = (size: number): boolean => {
    onBytes(buffer, size);
    // Never push back by pausing: a 5.x broker then stops reading too, and heartbeats and commits stall.
    return true;
  };
  const options = { host, port, onread: { buffer, callback } };
  if (!tlsOptions) return platform.connect(options, onReady).setNoDelay(true);
  const serverName = net.isIP(host) ? {} : { servername: host };
  return process
    .getBuiltinModule('node:tls')
    .connect({ ...serverName, ...tlsOptions, ...options }, onReady)
    .setNoDelay(true);
}

/** What is known of a socket that has failed. */
export interface FailedSocket {
  readonly address: string;
  readonly secure: boolean;
  /** Whether it ever carried a reply. */
  readonly answered: boolean;
  /** What to do if the address cannot be reached, in place of the usual advice. */
  readonly advice?: string | undefined;
}

/** Says what a socket's failure means and what to do. */
export function explainFailure(
  { address, secure, answered, advice: reach }: FailedSocket,
  cause?: unknown,
): RocketMQError {
  const server = quote(address);
  const code = (cause as NodeJS.ErrnoException | undefined)?.code ?? '';
  if (code === 'ERR_TLS_CERT_ALTNAME_INVALID') {
    return new TlsError(
      `The certificate of ${server} does not name that address. Routes hold IP addresses, so set tls.servername ` +
        `to a name in the certificate, or add the address to it. ${messageOf(cause)}`,
      { cause },
    );
  }
  if (/^ERR_(SSL|OSSL|TLS)|^EPROTO$/.test(code)) {
    return new TlsError(
      `TLS with ${server} failed. Check that the port speaks TLS and, if it wants a client certificate, set tls.cert ` +
        `and tls.key. ${quote(messageOf(cause))}`,
      { cause },
    );
  }
  if (/CERT|UNABLE_TO_|INVALID_CA/.test(code)) {
    return new TlsError(
      `The certificate of ${server} is not trusted (${code}). Set tls.ca to the certificate of the authority that signed it.`,
      { cause },
    );
  }
  if (cause !== undefined && code !== 'ECONNRESET' && code !== 'EPIPE') {
    return new ConnectionError(
      `Cannot reach ${server} (${code || messageOf(cause)}). ${reach ?? 'Check the address, and that the server is up.'}`,
      { cause },
    );
  }
  if (answered) return new ConnectionError(`The connection to ${server} was closed.`, { cause });
  const advice = secure
    ? 'Check that it has TLS enabled and, if it wants a client certificate, set tls.cert and tls.key.'
    : 'If the port speaks TLS, set the tls option; otherwise check that it is a RocketMQ remoting port.';
  return new ConnectionError(`${server} closed the connection without answering. ${advice}`, { cause });
}

/** Names the protocol that a server's first bytes belong to, with advice, if it is a familiar wrong one. */
export function foreignProtocol(start: Buffer): string | undefined {
  if (start.toString('latin1', 0, 5) === 'HTTP/') return 'HTTP. Use the name server port, usually 9876';
  if ((start[0] === 0x15 || start[0] === 0x16) && start[1] === 3) return 'TLS. Set the tls option';
  // An HTTP/2 SETTINGS or GOAWAY frame on stream 0; as a remoting frame it would have an empty header.
  if (start.length >= 9 && (start[3] === 4 || start[3] === 7) && start.readUInt32BE(5) === 0) {
    return "gRPC (HTTP/2). Use the name server port, usually 9876, or the proxy's remoting port, usually 8080";
  }
  return undefined;
}
