import { isIP } from 'node:net';
import type { ClusterInfoBody, TopicRouteBody } from '../protocol/bodies';
import { readClusterInfo, readRoute } from '../protocol/bodies-checked';
import { ResponseCode } from '../protocol/codes';
import { Requests } from '../protocol/requests';
import { splitAddress } from '../remoting/address';
import type { ExtFields } from '../remoting/command';
import { ConnectionError, isRetriable, messageOf, ProtocolError, quote } from '../support/errors';
import { randomBelow } from '../support/random';
import { now } from '../support/time';
import type { Transport } from './transport';

const LOOKUP_GAP_MS = 5000;
const RETRY_FAILING_MS = 30_000;

/** Asks the name servers in turn, staying with the one that last answered. */
export class NameServers {
  readonly #transport: Transport;
  readonly #addresses: readonly string[];
  #current: number;
  #lookedUpAt = now();
  /** When each name server last failed, unless it has answered since. */
  readonly #failedAt = new Map<string, number>();
  readonly #isBroker: (address: string) => boolean;

  /** @param isBroker whether an address also carries broker traffic, as a proxy's does */
  constructor(transport: Transport, addresses: readonly string[], isBroker: (address: string) => boolean) {
    this.#isBroker = isBroker;
    this.#transport = transport;
    this.#addresses = addresses;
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

  async #ask<T>(code: number, ext: ExtFields, subject: string, read: (body: Buffer) => T): Promise<T | undefined> {
    const failures: unknown[] = [];
    let unknown = false;
    for (const address of [...this.#addresses.slice(this.#current), ...this.#addresses.slice(0, this.#current)]) {
      // A name server that has just restarted knows nothing yet, so after "no such topic" the others are asked too,
      // except for those that are down.
      if (unknown && now() - (this.#failedAt.get(address) ?? -Infinity) < RETRY_FAILING_MS) continue;
      try {
        const reply = await this.#transport.request(address, { code, ext: { ...ext } });
        this.#failedAt.delete(address);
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
