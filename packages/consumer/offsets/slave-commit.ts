import { Requests } from '../../protocol/requests';
import { within } from '../../support/time';
import type { Member } from '../group/member';
import type { QueueOffset } from './offset-store';

const SLAVE_ANSWER_MS = 500;

/** Gives offsets to the connected slaves of their brokers, without waiting for the slaves' own copy. It never rejects. */
export async function commitOnSlaves(member: Member, offsets: readonly QueueOffset[]): Promise<void> {
  const { instance, heartbeats, config } = member;
  const commits = offsets.flatMap(({ queue: { topic, brokerName, queueId }, offset }) => {
    const slaves = heartbeats.sessions(brokerName).filter((session) => session !== heartbeats.session(brokerName));
    const fields = { consumerGroup: config.consumerGroup, topic, queueId, commitOffset: offset };
    return slaves.map(({ address }) =>
      instance.caller.call(brokerName, Requests.commitOffset, { ...fields }, { address }),
    );
  });
  await within(SLAVE_ANSWER_MS, Promise.allSettled(commits));
}
