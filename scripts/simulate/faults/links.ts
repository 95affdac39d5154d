import { nameOfCode, RequestCode, ResponseCode } from '../../../packages/protocol/codes';
import type { InterceptedRequest, SeenRequest } from '../../../test-broker';
import type { Trouble } from '../history';
import type { Condition, Path } from '../machine/network';
import { PRODUCER } from '../producer-process';
import { brokerOf, type Stage } from '../stage';
import { seconds } from '../trace';
import type { FaultKind, Target } from './fault';

/** A client may take this long to notice that a connection has gone silent: it is the pause that is documented. */
const UNNOTICED_MS = 15_000;

interface Scope extends Pick<Trouble, 'address' | 'brokerName'> {
  readonly text: string;
  readonly path: (stage: Stage) => Path;
}

/** Draws whose links a fault hits, and to which servers. */
function drawScope({ dice, place, brokerName: broker }: Target): Scope {
  const from = dice.pick([place, place, place, place, undefined, undefined, PRODUCER]);
  const [address, brokerName] = [from?.address, dice.chance(0.65) ? broker : undefined];
  return {
    address,
    brokerName,
    text: `between ${from?.name ?? 'all clients'} and ${brokerName ?? 'all servers'}`,
    path: (stage) => ({ address, servers: brokerName === undefined ? undefined : stage.serversOf(brokerName) }),
  };
}

export const cut: FaultKind = (target) => {
  const { text, path, ...where } = drawScope(target);
  const serverIsTold = target.dice.chance(0.7);
  return {
    text: `cut the connections ${text}${serverIsTold ? '' : ', unseen by the server'}`,
    run: (stage) =>
      stage.during({ kind: 'hiccup', ...where }, () => {
        for (const link of stage.network.links(path(stage))) {
          link.dead = true;
          link.client.fail('ECONNRESET');
          if (serverIsTold) link.server?.fail('ECONNRESET');
        }
        return Promise.resolve();
      }),
  };
};

export const silence: FaultKind = (target) => {
  const { text, path, ...where } = drawScope(target);
  return {
    text: `the open connections ${text} go silent for good`,
    run: (stage) => {
      const links = stage.network.links(path(stage));
      const closes = links
        .filter(({ client }) => !client.destroyed)
        .map(({ client }) => new Promise((resolve) => client.once('close', resolve)));
      for (const link of links) link.dead = true;
      const noticed = Promise.race([Promise.all(closes), stage.scheduler.sleep(UNNOTICED_MS)]);
      void stage.during({ kind: 'cut off', ...where }, () => noticed);
      return Promise.resolve();
    },
  };
};

function impose(target: Target, what: string, condition: Condition): ReturnType<FaultKind> {
  const { text, path, ...where } = drawScope(target);
  return {
    text: `${what} ${text} for ${seconds(target.forMs)}`,
    run: (stage) =>
      stage.during({ kind: 'cut off', ...where }, async () => {
        const lift = stage.network.impose({ ...path(stage), ...condition });
        await stage.scheduler.sleep(target.forMs);
        lift();
        await stage.network.drained(path(stage));
      }),
  };
}

export const partition: FaultKind = (target) => impose(target, 'nothing passes', { blocked: ['up', 'down'] });

export const oneWay: FaultKind = (target) => {
  const way = target.dice.pick(['up', 'down']);
  return impose(target, `nothing reaches the ${way === 'up' ? 'server' : 'client'}`, { blocked: [way] });
};

export const slowLink: FaultKind = (target) => {
  const [delayMs, bytesPerMs] = [target.dice.scale(100, 2500), target.dice.scale(8, 100)];
  return target.dice.chance(0.5)
    ? impose(target, `${delayMs} ms of delay`, { delayMs })
    : impose(target, `only ${bytesPerMs} kB/s`, { bytesPerMs });
};

const WATCHED_REQUESTS = [
  RequestCode.HEART_BEAT,
  RequestCode.LOCK_BATCH_MQ,
  RequestCode.UNLOCK_BATCH_MQ,
  RequestCode.UPDATE_CONSUMER_OFFSET,
  RequestCode.QUERY_CONSUMER_OFFSET,
  RequestCode.GET_CONSUMER_LIST_BY_GROUP,
  RequestCode.NOTIFY_CONSUMER_IDS_CHANGED,
  RequestCode.CONSUMER_SEND_MSG_BACK,
  RequestCode.UNREGISTER_CLIENT,
  RequestCode.PULL_MESSAGE,
  undefined,
];

/** Single requests go wrong on a connection that otherwise works, as in a broker's thread pools or a proxy. */
export const requests: FaultKind = (target) => {
  const { dice, forMs } = target;
  const { text, address, brokerName } = drawScope(target);
  const [code, share, lateMs] = [dice.pick(WATCHED_REQUESTS), dice.pick([0.3, 1]), dice.scale(200, 6000)];
  const fate = dice.pick([
    'are lost',
    'are refused as busy',
    'lose their replies',
    'get late replies',
    'are handled late',
  ]);
  const name = code === undefined ? 'all' : nameOfCode(RequestCode, code);
  const disturb = async ({ drop, reply, delay }: InterceptedRequest): Promise<void> => {
    if (isLate) await delay(lateMs);
    else if (fate === 'are refused as busy') reply({ code: ResponseCode.SYSTEM_BUSY, remark: 'The broker is busy.' });
    else drop();
  };
  const isLate = fate === 'get late replies' || fate === 'are handled late';
  return {
    text: `${share * 100}% of ${name} requests ${text} ${fate}${isLate ? ` by ${lateMs} ms` : ''} for ${seconds(forMs)}`,
    run: (stage) =>
      stage.during({ kind: 'cut off', address, brokerName }, async () => {
        const draws = stage.dice.fork(`requests at ${stage.scheduler.now}`);
        const matches = (request: SeenRequest): boolean =>
          (code ?? request.code) === request.code &&
          (address ?? request.socket.remoteAddress) === request.socket.remoteAddress &&
          (brokerName ?? brokerOf(request.server)) === brokerOf(request.server) &&
          draws.chance(share);
        let over = false;
        const { remove } = stage.cluster.intercept(matches, async (request) => {
          // A pull that the broker holds until after the fault is answered as usual.
          if (fate.includes('replies')) await request.forward();
          if (!over) await disturb(request);
        });
        await stage.scheduler.sleep(forMs);
        over = true;
        remove();
        if (isLate) await stage.scheduler.sleep(lateMs);
      }),
  };
};
