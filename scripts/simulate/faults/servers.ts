import { RequestCode, ResponseCode, type SeenRequest } from '../../../test-broker';
import type { Trouble } from '../history';
import { brokerOf, type Stage } from '../stage';
import { seconds } from '../trace';
import { alone, type FaultKind } from './fault';

/** A broker writes its offsets to disk this often. */
const SAVE_MS = 5000;
const WATCH_MS = 100;
const WRITES: readonly number[] = [
  RequestCode.SEND_MESSAGE_V2,
  RequestCode.SEND_BATCH_MESSAGE,
  RequestCode.CONSUMER_SEND_MSG_BACK,
];

type Outage = 'stop' | 'kill' | 'freeze';

/** Takes a server down, and brings it back after `forMs` if that is finite. */
async function takeDown({ cluster, scheduler }: Stage, server: string, how: Outage, forMs: number): Promise<void> {
  if (how === 'freeze') cluster.freezeServer(server);
  else await (how === 'kill' ? cluster.killServer(server) : cluster.stopServer(server));
  if (forMs === Infinity) return;
  await scheduler.sleep(forMs);
  if (how === 'freeze') cluster.thawServer(server);
  else await cluster.startServer(server);
}

/** How far the offsets of a broker's slaves may be behind. One that has missed a copy may be any age. */
function slaveLagMs({ world, history }: Stage, brokerName: string): number {
  const { slaves, failover, version } = world.cluster;
  if (!slaves && !failover) return 0;
  if (history.disturbedBrokers.has(brokerName)) return Infinity;
  if (version === '4.9.7') return 10_000;
  return failover ? 12_000 : 60_000;
}

async function brokerOutage(
  stage: Stage,
  brokerName: string,
  server: string,
  how: Outage,
  forMs: number,
): Promise<void> {
  const { cluster, scheduler, history, world } = stage;
  const wasMaster = cluster.masterOf(brokerName) === server;
  const trouble: Omit<Trouble, 'from' | 'to'> = {
    kind: 'broker',
    brokerName,
    forgetsMs: (how === 'kill' ? SAVE_MS : 0) + slaveLagMs(stage, brokerName),
    forgetsLocks: how !== 'freeze' || world.cluster.failover === true,
  };
  const hasMaster = (): boolean => {
    const master = cluster.masterOf(brokerName);
    return master !== undefined && !stage.busy.has(master);
  };
  const awaitMaster = async (): Promise<void> => {
    while (!hasMaster()) await scheduler.sleep(WATCH_MS);
  };
  if (stage.busy.has(server)) {
    stage.trace.tell('fault', `is skipped, as ${server} is down already`);
    return;
  }
  stage.trace.tell(server, `goes down${wasMaster ? ', as the master' : ''}`);
  history.disturbedBrokers.add(brokerName);
  stage.busy.add(server);
  const back = takeDown(stage, server, how, forMs).then(() => forMs !== Infinity && stage.busy.delete(server));
  await Promise.all([back, wasMaster && stage.during(trouble, awaitMaster)]);
}

const outage =
  (how: Outage): FaultKind =>
  ({ world, dice, brokerName, forMs: drawnMs }) => {
    const { slaves, failover } = world.cluster;
    const hitsSlave = (slaves === true || failover === true) && dice.chance(0.15);
    const forGood = failover === true && how !== 'freeze' && dice.chance(0.3);
    return {
      text: `${how} ${hitsSlave ? 'a slave' : 'the master'} of ${brokerName} for ${forGood ? 'good' : seconds(drawnMs)}`,
      run: async (stage) => {
        const master = stage.cluster.masterOf(brokerName);
        const server = stage.serversOf(brokerName).find((name) => (name === master) !== hitsSlave);
        // Only a broker's first loss may be for good, so that a server is always left.
        const forMs = forGood && !stage.history.disturbedBrokers.has(brokerName) ? Infinity : drawnMs;
        if (server !== undefined) await brokerOutage(stage, brokerName, server, how, forMs);
      },
    };
  };

export const [restart, crash, stall] = [outage('stop'), outage('kill'), outage('freeze')];

export const switchMaster: FaultKind = ({ world, brokerName }) => {
  if (!world.cluster.failover) return undefined;
  return {
    text: `switch the master of ${brokerName}`,
    run: async (stage) => {
      const { cluster, busy, trace, history } = stage;
      const master = cluster.masterOf(brokerName);
      if (!master || !stage.serversOf(brokerName).some((server) => server !== master && !busy.has(server))) return;
      const forgetsMs = slaveLagMs(stage, brokerName);
      history.disturbedBrokers.add(brokerName);
      trace.tell(cluster.switchMaster(brokerName), 'is the master now');
      await stage.during({ kind: 'broker', brokerName, forgetsMs, forgetsLocks: true }, () => Promise.resolve());
    },
  };
};

/** The broker stores no message, and serves everything else. So a send-back fails where a commit would succeed. */
export const fullDisk: FaultKind = (target) => {
  const { dice, forMs } = target;
  const brokerName = dice.pick([target.brokerName, undefined]);
  // A send-back with the offset -1 stores nothing. It only creates the retry topic.
  const isWrite = ({ code, server, ext }: SeenRequest): boolean =>
    WRITES.includes(code) && ext.offset !== '-1' && (brokerName ?? brokerOf(server)) === brokerOf(server);
  return {
    text: `the disk of ${brokerName ?? 'every broker'} is full for ${seconds(forMs)}`,
    run: (stage) =>
      stage.during({ kind: 'hiccup', brokerName }, async () => {
        const refusal = { code: ResponseCode.SERVICE_NOT_AVAILABLE, remark: 'The disk is full.' };
        const { remove } = stage.cluster.intercept(isWrite, ({ reply }) => reply(refusal));
        await stage.scheduler.sleep(forMs);
        remove();
      }),
  };
};

export const nameServers: FaultKind = ({ world, dice, forMs }) => {
  const [servers, how] = [dice.some(world.nameServers, 0.7), dice.pick(['stop', 'freeze'])];
  return {
    text: `${how} ${servers.join(' and ')} for ${seconds(forMs)}`,
    run: (stage) =>
      stage.during({ kind: 'name server' }, () =>
        Promise.all(servers.map((server) => alone(stage, server, () => takeDown(stage, server, how, forMs)))),
      ),
  };
};
