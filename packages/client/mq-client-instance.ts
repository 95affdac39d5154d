import pLimit, { type Limit } from 'p-limit';
import { Namespace } from '../protocol/names';
import type { RocketMQError } from '../support/errors';
import { BrokerCaller } from './broker-caller';
import { BrokerRequests } from './broker-requests';
import { serveConsumers } from './consumer-requests';
import { newClientId } from './client-id';
import type { ClientConfig } from './client-options';
import { DelayLevels } from './delay-levels';
import { GroupApi } from './group-api';
import type { GroupMember } from './group-member';
import { namespaceInAddress } from './namesrv-address';
import { QueueApi } from './queue-api';
import { Routes } from './routes';
import { SendApi } from './send-api';
import { Transport } from './transport';

/** A broker creates a new group's retry topic before it answers, on few threads. More heartbeats would only time out. */
const HEARTBEATS_IN_FLIGHT = 4;

/** One client id on one cluster: connections and routes, shared by the consumers and producers that use it. */
export class MQClientInstance {
  readonly clientId: string;
  readonly namespace: Namespace;
  readonly transport: Transport;
  readonly routes: Routes;
  readonly caller: BrokerCaller;
  readonly queues: QueueApi;
  readonly groups: GroupApi;
  readonly sender: SendApi;
  readonly delayLevels: DelayLevels;
  readonly brokerRequests = new BrokerRequests();
  /** Told of each lost connection, as consumers are. Producers add their heartbeats here. */
  readonly disconnectListeners = new Set<{ disconnected(address: string, error: RocketMQError): void }>();
  readonly #members = new Map<string, GroupMember>();
  /** By address. */
  readonly #heartbeatLimits = new Map<string, Limit>();

  constructor(config: ClientConfig) {
    this.clientId = newClientId(config);
    const namespace = (this.namespace = new Namespace(namespaceOf(config)));
    const transport = (this.transport = new Transport(config, {
      onRequest: (request, address) => this.brokerRequests.serve(request, address),
      adviceFor: (address) => this.routes.adviceFor(address),
      onDisconnect: (address, error) => {
        for (const user of [...this.#members.values(), ...this.disconnectListeners]) user.disconnected(address, error);
      },
    }));
    const routes = (this.routes = new Routes(transport, config.namesrvAddr, namespace));
    const caller = (this.caller = new BrokerCaller(transport, routes, namespace));
    this.queues = new QueueApi(caller, routes);
    this.groups = new GroupApi(caller, namespace);
    this.sender = new SendApi(transport, routes, namespace);
    this.delayLevels = new DelayLevels(caller);
    serveConsumers(this.brokerRequests, this.#members, namespace);
  }

  /** A group can have one consumer here: brokers could not tell two apart. */
  hasConsumer(consumerGroup: string): boolean {
    return this.#members.has(consumerGroup);
  }

  registerConsumer(member: GroupMember): void {
    this.#members.set(member.consumerGroup, member);
  }

  unregisterConsumer({ consumerGroup }: GroupMember): void {
    this.#members.delete(consumerGroup);
  }

  /** Runs `heartbeat` when few others are in flight to this address. */
  limitHeartbeats(address: string, heartbeat: () => Promise<void>): Promise<void> {
    const limit = this.#heartbeatLimits.get(address) ?? pLimit(HEARTBEATS_IN_FLIGHT);
    this.#heartbeatLimits.set(address, limit);
    return limit(heartbeat);
  }

  /** For `MQClientManager`, once the last user has gone. Requests in flight reject. */
  close(): void {
    this.routes.nameServers.close();
    this.transport.close();
  }
}

/** The namespace that goes in front of names. */
export function namespaceOf({ namespace, namespaceV2, namesrvAddr }: ClientConfig): string | undefined {
  return namespace ?? (namespaceV2 === undefined ? namespaceInAddress(namesrvAddr) : undefined);
}
