import { isIP } from 'node:net';
import type { ClusterInfoBody, TopicRouteBody } from '../protocol/bodies';
import { readClusterInfo, readRoute } from '../protocol/bodies-checked';
import { ResponseCode } from '../protocol/codes';
import { Property } from '../protocol/properties';
import { Requests } from '../protocol/requests';
import { splitAddress } from '../remoting/address';
import type { ExtFields } from '../remoting/command';
import { ConnectionError, isRetriable, messageOf, ProtocolError, quote } from '../support/errors';
import { randomBelow } from '../support/random';
import { now } from '../support/time';
import { AddressServer } from './address-server';
import { isAddressServerUrl } from './namesrv-address';
import type { Transport } from './transport';

const LOOKUP_GAP_MS = 5000;
const RETRY_FAILING_MS = 30_000;
/** How old an address server's list may get while the name servers on it answer, and while they fail. */
const LIST_MAX_AGE_MS = { healthy: 120_000, failing: 1000 };

/** Asks the name servers in turn, staying with the one that last answered. */
export class NameServers {
  /** Whether the name server is a proxy, which marks its replies and does not list brokers. */
  isProxy = false;
  readonly #transport: Transport;
  readonly #addressServer: AddressServer | undefined;
  #addresses: readonly string[];
  #listedAt = -Infinity;
  #listing: Promise<void> | undefined;
  #current: number;
  #lookedUpAt = now();
  /** When each name server last failed, unless it has answered since. */
  readonly #failedAt = new Map<string, number>();
  readonly #isBroker: (address: string) => boolean;

  /** @param isBroker whether an address also carries broker traffic, as a proxy's does */
  constructor(transport: Transport, addresses: readonly string[], isBroker: (address: string) => boolean) {
    this.#isBroker = isBroker;
    this.#transport = transport;
    const url = addresses.find(isAddressServerUrl);
    this.#addressServer = url === undefined ? undefined : new AddressServer(url);
    this.#addresses = url === undefined ? addresses : [];
    this.#current = randomBelow(addresses.length);
  }

  /** The route of a topic, by its wire name. Undefined when no name server that answers knows it. */
  async route(topic: string): Promise<TopicRouteBody | undefined> {
    const ext = { topic, acceptStandardJsonOnly: true };
    return this.#ask(Requests.route.code, ext, `topic ${quote(topic)}`, readRoute);
  }

  /** Every broker. The proxy does not serve this. */
  async clusterInfo(): Promise<ClusterInfoBody> {
    const body = await this.#ask(Requests.clusterInfo.code, {}, '', readClusterInfo);
    if (!body) throw new ProtocolError('A name server answered TOPIC_NOT_EXIST when it was asked for its brokers.');
    return body;
  }

  close(): void {
    this.#addressServer?.close();
  }

  async #ask<T>(code: number, ext: ExtFields, subject: string, read: (body: Buffer) => T): Promise<T | undefined> {
    const ask = (): Promise<T | undefined> => this.#askInTurn(code, ext, subject, read);
    if (!this.#addressServer) return ask();
    if (this.#addresses.length === 0) await this.#updateList(0);
    else this.#updateList(LIST_MAX_AGE_MS.healthy)?.catch(() => undefined);
    const asked = this.#addresses;
    try {
      return await ask();
    } catch (error) {
      if (!isRetriable(error)) throw error;
      // While the address server is down, the last list stays in use.
      await this.#updateList(LIST_MAX_AGE_MS.failing)?.catch(() => undefined);
      if (this.#addresses.every((address) => asked.includes(address))) throw error;
      return ask();
    }
  }

  /** Fetches the address server's list, unless that was tried in the last `maxAgeMs`. */
  #updateList(maxAgeMs: number): Promise<void> | undefined {
    if (this.#listing || now() - this.#listedAt < maxAgeMs) return this.#listing;
    this.#listedAt = now();
    return (this.#listing = this.#addressServer
      ?.fetch()
      .then((addresses) => {
        const kept = addresses.indexOf(this.#addresses[this.#current] ?? '');
        this.#current = kept < 0 ? randomBelow(addresses.length) : kept;
        this.#addresses = addresses;
      })
      .finally(() => (this.#listing = undefined)));
  }

  async #askInTurn<T>(
    code: number,
    ext: ExtFields,
    subject: string,
    read: (body: Buffer) => T,
  ): Promise<T | undefined> {
    const failures: unknown[] = [];
    let unknown = false;
    for (const address of [...this.#addresses.slice(this.#current), ...this.#addresses.slice(0, this.#current)]) {
      // A name server that has just restarted knows nothing yet, so after "no such topic" the others are asked too,
      // except for those that are down.
      if (unknown && now() - (this.#failedAt.get(address) ?? -Infinity) < RETRY_FAILING_MS) continue;
      try {
        const reply = await this.#transport.request(address, { code, ext: { ...ext } });
        this.#failedAt.delete(address);
        this.isProxy ||=
          reply.ext[Property.TRACE_ON] !== undefined || reply.code === ResponseCode.REQUEST_CODE_NOT_SUPPORTED;
        if (reply.code === ResponseCode.SUCCESS) {
          this.#current = this.#addresses.indexOf(address);
          return read(reply.body);
        }
        if (reply.code !== ResponseCode.TOPIC_NOT_EXIST) throw this.#transport.refusal(address, code, subject, reply);
        if (!unknown) this.#current = this.#addresses.indexOf(address);
        unknown = true;
      } catch (error) {
        failures.push(error);
        this.#failedAt.set(address, now());
      }
    }
    if (!unknown) throw combine(failures);
    this.#lookUpAgain();
    return undefined;
  }

  /** A host name may have been pointed at a new name server while the old one stays up, empty. */
  #lookUpAgain(): void {
    if (now() - this.#lookedUpAt < LOOKUP_GAP_MS) return;
    this.#lookedUpAt = now();
    this.#updateList(LOOKUP_GAP_MS)?.catch(() => undefined);
    for (const address of this.#addresses) {
      if (!isIP(splitAddress(address).host) && !this.#isBroker(address)) this.#transport.remoting.redial(address);
    }
  }
}

function combine(failures: unknown[]): unknown {
  const [first] = failures;
  if (failures.length === 1 || !failures.some(isRetriable)) return first;
  return new ConnectionError(`No name server answered. ${failures.map(messageOf).join(' ')}`, { cause: first });
}
