import { isIPv6 } from 'node:net';
import { joinAddress } from '../remoting/address';
import { InvalidArgumentError } from '../support/errors';
import { quoteSetting, refuse, type Rule } from '../support/options';

const DEFAULT_PORT = 9876;
const EXAMPLE = `'127.0.0.1:9876'`;

/** Whether an entry of `namesrvAddr` is the URL of an address server. With no path, a URL names a name server. */
export const isAddressServerUrl = (entry: string): boolean => /^https?:\/\/[^\s/;,]+\/[^\s;,，；]/i.test(entry.trim());

/** An entry of `namesrvAddr` as others may see it: a URL loses its query, which may hold a token. */
export function publicAddress(entry: string): string {
  if (!isAddressServerUrl(entry)) return entry;
  const { origin, pathname } = new URL(entry);
  return origin + pathname;
}

/** The `namesrvAddr` option, as a list of `host:port`, or as a list of the one URL of an address server. */
export const namesrvAddrRule: Rule<string[]> = (value, name) => {
  const given = value ?? process.env.NAMESRV_ADDR ?? [];
  const texts: unknown[] = Array.isArray(given) ? given : [given];
  if (!texts.every((text) => typeof text === 'string')) refuse(name, `a string such as ${EXAMPLE}, or a list`, value);
  if (texts.some((text) => text.includes('@'))) {
    throw new InvalidArgumentError(`${name} must not hold a user name or password. Use the credentials option.`);
  }
  const entries = texts.flatMap(splitEntries);
  const url = entries.find(isAddressServerUrl);
  if (url !== undefined) {
    if (entries.length === 1 && URL.canParse(url)) return [url];
    throw new InvalidArgumentError(`${name} must be either name servers, or the valid URL of one address server.`);
  }
  if (entries.length === 0) {
    throw new InvalidArgumentError(
      `No name server: set ${name} to an address such as ${EXAMPLE}, or set NAMESRV_ADDR.`,
    );
  }
  return [...new Set(entries.map((entry) => readAddress(entry, name)))];
};

export function splitEntries(text: string): string[] {
  return text.split(/[\s;,，；]+/).filter((entry) => entry !== '');
}

/** One entry as `host:port`. Throws if it is not an address. */
export function readAddress(entry: string, name: string): string {
  const bare = entry
    .replace('：', ':')
    .replace(/^(http|tcp):\/\//i, '')
    .replace(/\/$/, '');
  const problem = (advice: string): InvalidArgumentError =>
    new InvalidArgumentError(`${name} has the entry ${quoteSetting(entry)}, which ${advice}.`);
  if (/^https:/i.test(bare)) throw problem('starts with https://. Write host:port, and set the tls option');
  if (isIPv6(bare)) {
    if (!/:\d{4}$/.test(bare) || !isIPv6(bare.slice(0, -5))) return joinAddress({ host: bare, port: DEFAULT_PORT });
    throw problem('may or may not end in a port. Put the IPv6 address in brackets, as in [::1]:9876');
  }
  const [, host = '', port = DEFAULT_PORT] = /^(\[.+\]|[\w.-]+)(?::(\d+))?$/.exec(bare) ?? [];
  const validHost = host.startsWith('[') ? isIPv6(host.slice(1, -1)) : !/^\d*$/.test(host);
  if (!validHost || Number(port) < 1 || Number(port) > 65_535) throw problem(`is not host:port, as in ${EXAMPLE}`);
  return `${host}:${Number(port)}`;
}

/** Cloud instances carry their namespace in the name server's host name. */
export function namespaceInAddress(addresses: readonly string[]): string | undefined {
  return /^MQ_INST_\w+(?=\.)/.exec(addresses[0] ?? '')?.[0];
}
