import { ResponseCode } from '../../packages/protocol/codes';
import { parseBody } from '../../packages/protocol/json';
import { compareQueues, compareText, type MessageQueue } from '../../packages/protocol/message-queue';
import { isRetryTopic } from '../../packages/protocol/names';
import {
  ANY_QUEUE,
  type AssignmentBody,
  type AssignmentQueryBody,
  type ModeBody,
} from '../../packages/protocol/pop-requests';
import { Refusal } from '../wire/peer';
import type { Broker, RequestHandler } from './broker';
import { success } from './replies';

/** Whether the member at `member` of `members` gets the queue at `index` of `queues`. */
type Strategy = (index: number, queues: number, member: number, members: number) => boolean;

/** The two strategies that a broker has. */
const STRATEGIES = new Map<string, Strategy>([
  [
    'AVG',
    (index, queues, member, members) => {
      const firstOf = (n: number): number => n * Math.floor(queues / members) + Math.min(n, queues % members);
      return index >= firstOf(member) && index < firstOf(member + 1);
    },
  ],
  ['AVG_BY_CIRCLE', (index, _queues, member, members) => index % members === member],
]);

export function storeMode(broker: Broker, body: ModeBody): void {
  if (isRetryTopic(body.topic)) throw new Refusal(ResponseCode.NO_PERMISSION, 'A retry topic is always pulled.');
  broker.topic(body.topic);
  broker.group(body.consumerGroup);
  broker.pops.modes.set(`${body.consumerGroup} ${body.topic}`, body);
}

/** The mode is only advice: pulls and pops are served in either, and no member is told of a change. */
export const setMode: RequestHandler = (broker, { body }) => {
  const defaults = { mode: 'PULL', popShareQueueNum: 0 };
  storeMode(broker, { ...defaults, ...(parseBody(body) as object) } as ModeBody);
  return success();
};

export const queryAssignment: RequestHandler = (broker, { body }) => {
  const query = parseBody(body) as AssignmentQueryBody;
  const { mode = 'PULL', popShareQueueNum = 0 } = broker.pops.modes.get(`${query.consumerGroup} ${query.topic}`) ?? {};
  const queues = assign(broker, query, mode === 'POP' ? popShareQueueNum : undefined);
  const reply: AssignmentBody = queues
    ? { messageQueueAssignments: queues.map((mq) => ({ messageQueue: mq, mode })) }
    : {};
  return success(reply);
};

/** @param sharedWith in POP mode: how many following members' queues a member gets too */
function assign(
  broker: Broker,
  query: AssignmentQueryBody,
  sharedWith: number | undefined,
): MessageQueue[] | undefined {
  const all = broker
    .listedMasters()
    .flatMap((master) => master.queuesOf(query.topic))
    .sort(compareQueues);
  if (all.length === 0) return undefined;
  if (query.messageModel === 'BROADCASTING') return all;
  const members = [...(broker.members.online(query.consumerGroup)?.members.values() ?? [])];
  const strategy = STRATEGIES.get(query.strategyName);
  if (members.length === 0 || !strategy) return undefined;
  if (sharedWith !== undefined && (sharedWith <= 0 || sharedWith >= members.length - 1)) {
    return all.filter(({ queueId }) => queueId === 0).map((queue) => ({ ...queue, queueId: ANY_QUEUE }));
  }
  const clientIds = members.map(({ clientId }) => clientId).sort(compareText);
  const own = clientIds.indexOf(query.clientId);
  if (own < 0) return [];
  if (sharedWith !== undefined && members.length > all.length)
    return all.filter((_, index) => index === own % all.length);
  const places = Array.from({ length: 1 + (sharedWith ?? 0) }, (_, step) => (own + step) % members.length);
  return all.filter((_, index) => places.some((member) => strategy(index, all.length, member, members.length)));
}
