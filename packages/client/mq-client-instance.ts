import { setMaxListeners } from 'node:events';
import { Namespace } from '../protocol/names';
import { platform } from '../remoting/platform';
import { BrokerCaller } from './broker-caller';
import { serveBrokerRequest } from './broker-requests';
import type { ClientConfig } from './client-options';
import { GroupApi } from './group-api';
import type { GroupMember } from './group-member';
import { Heartbeats } from './heartbeats';
import { namespaceInAddress } from './namesrv-address';
import { QueueApi } from './queue-api';
import { Routes } from './routes';
import { SendApi } from './send-api';
import { Transport } from './transport';

/** One client id on one cluster: connections, routes and heartbeats, shared by the consumers and producers that use it. */
export class MQClientInstance {
  readonly clientId: string;
  readonly namespace: Namespace;
  readonly transport: Transport;
  readonly routes: Routes;
  readonly caller: BrokerCaller;
  readonly queues: QueueApi;
  readonly groups: GroupApi;
  readonly sender: SendApi;
  readonly heartbeats: Heartbeats;
  readonly #members = new Map<string, GroupMember>();
  readonly #closed = new AbortController();

  constructor(config: ClientConfig) {
    const [members, { signal }] = [this.#members, this.#closed];
    setMaxListeners(0, signal);
    const clientId = (this.clientId = newClientId(config));
    const namespace = (this.namespace = new Namespace(namespaceOf(config)));
    const transport = (this.transport = new Transport(config, {
      onRequest: (request) => serveBrokerRequest(request, members, namespace),
      onDisconnect: (address, error) => this.heartbeats.disconnected(address, error),
    }));
    const routes = (this.routes = new Routes(transport, config.namesrvAddr, namespace));
    const caller = (this.caller = new BrokerCaller(transport, routes, namespace));
    this.queues = new QueueApi(caller, routes);
    this.groups = new GroupApi(caller, namespace);
    this.sender = new SendApi(transport, routes, namespace);
    this.heartbeats = new Heartbeats({ clientId, members, caller, routes, namespace, signal });
  }

  /** A group can have one consumer here: brokers could not tell two apart. */
  hasConsumer(consumerGroup: string): boolean {
    return this.#members.has(consumerGroup);
  }

  registerConsumer(member: GroupMember): void {
    this.#members.set(member.consumerGroup, member);
  }

  async unregisterConsumer({ consumerGroup }: GroupMember): Promise<void> {
    this.#members.delete(consumerGroup);
    await this.heartbeats.unregister(consumerGroup);
  }

  /** For `MQClientManager`, once the last user has gone. Requests in flight reject. */
  close(): void {
    this.#closed.abort();
    this.transport.close();
  }
}

/** The namespace that goes in front of names. */
export function namespaceOf({ namespace, namespaceV2, namesrvAddr }: ClientConfig): string | undefined {
  return namespace ?? (namespaceV2 === undefined ? namespaceInAddress(namesrvAddr) : undefined);
}

/** Java's `ip@instance`, with a random part: containers often share an address, a host name and a pid. */
function newClientId({ instanceName, enableStreamRequestType }: ClientConfig): string {
  const instance = instanceName === 'DEFAULT' ? platform.pid : instanceName;
  const suffix = enableStreamRequestType ? '@STREAM' : '';
  return `${platform.hostAddress()}@${instance}#${platform.randomHex(6)}${suffix}`;
}
