import { isDeepStrictEqual } from 'node:util';
import type { ClientConfig } from './client-options';
import { MQClientInstance } from './mq-client-instance';

interface Entry {
  readonly identity: object;
  /** Compared by reference: two that look alike may hold different state. */
  readonly handles: readonly unknown[];
  readonly instance: MQClientInstance;
  users: number;
}

/** Shares one `MQClientInstance` among all the clients of a process that connect alike, and closes it after the last. */
export class MQClientManager {
  static readonly #shared = new MQClientManager();
  readonly #entries = new Set<Entry>();

  static getInstance(): MQClientManager {
    return MQClientManager.#shared;
  }

  /** Every call needs one `release`. */
  acquire(config: ClientConfig): MQClientInstance {
    const { instanceName, namespace, namespaceV2, credentials, tls } = config;
    const names = [config.namesrvAddr.toSorted(), instanceName, namespace, namespaceV2];
    const identity = [names, credentials, tls, config.enableStreamRequestType, config.requestTimeoutMs];
    const handles = [config.rpcHook, tls?.secureContext];
    const entry = [...this.#entries].find(
      (other) => isDeepStrictEqual(other.identity, identity) && other.handles.every((it, i) => it === handles[i]),
    ) ?? { identity, handles, instance: new MQClientInstance(config), users: 0 };
    entry.users++;
    this.#entries.add(entry);
    return entry.instance;
  }

  release(instance: MQClientInstance): void {
    for (const entry of this.#entries) {
      if (entry.instance !== instance || --entry.users > 0) continue;
      this.#entries.delete(entry);
      instance.close();
    }
  }
}
