import { platform } from '../support/platform';
import type { ClientConfig } from './client-options';

/** Java's `ip@instance`, with a random part: containers often share an address, a host name and a pid. */
export function newClientId({ instanceName, enableStreamRequestType }: ClientConfig): string {
  const instance = instanceName === 'DEFAULT' ? platform.pid : instanceName;
  const suffix = enableStreamRequestType ? '@STREAM' : '';
  return `${platform.hostAddress()}@${instance}#${platform.randomHex(6)}-ts${suffix}`;
}

/** Whether an id is that of a client which keeps a presence lock while it runs. Java clients keep none. */
export function keepsPresenceLock(clientId: string): boolean {
  return /#[0-9a-f]{12}-ts(@STREAM)?$/.test(clientId);
}
