import path from 'node:path';
import { sleep } from '../../packages/support/time';
import type { Version } from '../java/toolchain';
import { FAILOVER_SETTINGS, type Settings } from './broker-settings';
import { ask, type Target } from './probe';
import type { Server } from './server';

const ELECT_MASTER = 1002;
const GET_SYNC_STATE_DATA = 1006;

/** Who chooses a new master: the 5.x controller, or the replicas themselves by DLedger's Raft. */
export type Failover = 'controller' | 'dledger';

/** The kind of failover that a release is usually run with. */
export const usualFailover = (version: Version): Failover => (version === '4.9.7' ? 'dledger' : 'controller');

/** One of the processes that share a broker name. */
export interface Replica {
  readonly brokerName: string;
  readonly address: string;
  /** Its place among them, from 0. */
  readonly index: number;
  readonly server: Server;
}

/** What differs between the kinds of failover. */
export interface Election {
  readonly replicas: number;
  readonly nameServerSettings: Settings;
  /** @param peerPorts a spare port for each replica of the broker */
  brokerSettings(brokerName: string, index: number, peerPorts: readonly number[]): Settings;
  /** Whether the replica is the master, or could take its place. */
  isEligible(replica: Replica): Promise<boolean>;
  /** Asks for a planned switch. It may be refused, so the caller watches the route and asks again. */
  requestSwitch(master: Replica, successor: Replica): Promise<void>;
}

/** Two replicas, and a controller inside the name server's process. */
export function controllerElection(controller: Target, folder: string): Election {
  const controllerAddr = `127.0.0.1:${controller.port}`;
  const idInSync = async ({ brokerName, address }: Replica): Promise<number | undefined> => {
    type State = { replicasInfoTable?: Record<string, { inSyncReplicas: InSync[] }> };
    type InSync = { brokerAddress: string; brokerId: number; alive: boolean };
    const state = await ask<State>(controller, GET_SYNC_STATE_DATA, {}, JSON.stringify([brokerName]));
    const inSync = state?.replicasInfoTable?.[brokerName]?.inSyncReplicas;
    return inSync?.find(({ brokerAddress, alive }) => alive && brokerAddress === address)?.brokerId;
  };
  return {
    replicas: 2,
    nameServerSettings: {
      enableControllerInNamesrv: true,
      controllerDLegerGroup: 'controller',
      controllerDLegerPeers: `n0-${controllerAddr}`,
      controllerDLegerSelfId: 'n0',
      controllerStorePath: path.join(folder, 'controller'),
      mappedFileSize: 8 << 20,
    },
    brokerSettings: () => ({ ...FAILOVER_SETTINGS.controller, brokerId: -1, controllerAddr }),
    isEligible: async (replica) => (await idInSync(replica)) !== undefined,
    async requestSwitch(_master, successor) {
      const id = await idInSync(successor);
      if (id === undefined) return;
      const fields = { clusterName: 'DefaultCluster', brokerName: successor.brokerName, brokerId: String(id) };
      // This is the request of `mqadmin electMaster`.
      await ask(controller, ELECT_MASTER, { ...fields, designateElect: 'true' });
    },
  };
}

/** Three replicas, of which two must be up. */
export const dledgerElection: Election = {
  replicas: 3,
  nameServerSettings: {},
  brokerSettings: (brokerName, index, peerPorts) => ({
    ...FAILOVER_SETTINGS.dledger,
    dLegerGroup: brokerName,
    dLegerPeers: peerPorts.map((port, peer) => `n${peer}-127.0.0.1:${port}`).join(';'),
    dLegerSelfId: `n${index}`,
  }),
  isEligible: () => Promise.resolve(true),
  async requestSwitch(master, successor) {
    master.server.tell(`transfer n${successor.index}`);
    await sleep(200);
  },
};
