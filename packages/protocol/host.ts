import { isIPv4, SocketAddress } from 'node:net';
import { joinAddress, splitAddress } from '../remoting/address';

/** Reads a record's host: 4 or 16 address bytes, then a 32-bit port. */
export function decodeHost(bytes: Buffer): string {
  const address = bytes.subarray(0, -4);
  const port = bytes.readInt32BE(address.length);
  if (address.length === 4) return `${address.join('.')}:${port}`;
  const groups = address.toString('hex').replace(/(.{4})(?!$)/g, '$1:');
  return joinAddress({ host: new SocketAddress({ address: groups, family: 'ipv6' }).address, port });
}

/** Writes `host:port`, whose host is an IP address, as a record holds it. */
export function encodeHost(address: string): Buffer {
  const { host, port } = splitAddress(address);
  const ip = isIPv4(host) ? host.split('.').map(Number) : ipv6Bytes(host);
  return Buffer.from([...ip, port >>> 24, port >>> 16, port >>> 8, port]);
}

function ipv6Bytes(host: string): number[] {
  // The URL parser spells any IPv6 address as hex groups with at most one `::`.
  const halves = new URL(`http://[${host}]`).hostname.slice(1, -1).split('::');
  const [head = [], tail = []] = halves.map((half) => half.split(':').filter(Boolean));
  const groups = [...head, ...Array<string>(8 - head.length - tail.length).fill('0'), ...tail];
  return groups.map((group) => parseInt(group, 16)).flatMap((word) => [word >>> 8, word & 0xff]);
}
