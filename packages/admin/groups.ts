import { isRetryTopic } from '../protocol/names';
import { RocketMQError } from '../support/errors';
import { fanOut } from '../support/fan-out';
import { type AdminContext, masterNames, requireRoute } from './admin-context';
import { groupsOfTopic, groupsOn } from './broker-tables';
import { viewGroup } from './group-view';
import { type QueueLag, requireLag } from './lag';

/** The groups that every broker has from the start. */
const SYSTEM_GROUP =
  /^(CID_RMQ_SYS_|CID_ONSAPI|(TOOLS_CONSUMER|FILTERSRV_CONSUMER|SELF_TEST_C_GROUP|CID_ONS-HTTP-PROXY)$)/;
/** Each group needs many requests of its own. */
const GROUPS_AT_ONCE = 8;

/** A consumer group that the brokers know. */
export interface GroupInfo {
  /** Its name. */
  readonly group: string;
  /** How many consumers are connected. */
  readonly members: number;
  /** The topics that it subscribes to now, or has an offset on. */
  readonly topics: readonly string[];
}

/** How far one group is behind, over all its queues. */
export interface GroupLag extends GroupInfo {
  /** How many messages wait, those in its retry topic included. Undefined if that is unknown. */
  readonly lag: number | undefined;
  /** How long ago the oldest of them was stored. */
  readonly ageMs: number | undefined;
  /** Why the lag is unknown. */
  readonly error: string | undefined;
  /** The lag on each queue. */
  readonly queues: readonly QueueLag[];
}

export async function listGroups(context: AdminContext, topic: string | undefined, all: boolean): Promise<GroupInfo[]> {
  const brokerNames = await masterNames(context);
  if (topic !== undefined) await requireRoute(context, topic);
  const names =
    topic === undefined
      ? (await fanOut(brokerNames, async (name) => [...(await groupsOn(context, name)).keys()])).flat()
      : await groupsOfTopic(context, topic, brokerNames);
  const shown = [...new Set(names)].filter((group) => all || !SYSTEM_GROUP.test(group)).sort();
  return fanOut(shown, (group) => describeGroup(context, group, brokerNames), GROUPS_AT_ONCE);
}

async function describeGroup({ instance }: AdminContext, group: string, brokerNames: string[]): Promise<GroupInfo> {
  const { groups } = instance;
  const answers = await fanOut(brokerNames, (name) =>
    Promise.all([groups.connections(name, group), groups.progress(name, group)]),
  );
  const ids = answers.flatMap(([online]) => online?.connectionSet.map(({ clientId }) => clientId) ?? []);
  const topics = answers.flatMap(([online, progress]) => [
    ...Object.keys(online?.subscriptionTable ?? {}),
    ...progress.map(({ queue }) => queue.topic),
  ]);
  return { group, members: new Set(ids).size, topics: [...new Set(topics)].filter((it) => !isRetryTopic(it)).sort() };
}

/** Groups whose lag is unknown come first, and then the others by their lag. */
export async function lagByGroup(context: AdminContext, topic: string | undefined): Promise<GroupLag[]> {
  const brokerNames = await masterNames(context);
  const measure = async (info: GroupInfo): Promise<GroupLag> => {
    try {
      const queues = await requireLag(context, await viewGroup(context, info.group, brokerNames), topic);
      const ageMs = queues.reduce((oldest, row) => Math.max(oldest, row.ageMs ?? -1), -1);
      const lag = queues.reduce((sum, row) => sum + row.lag, 0);
      return { ...info, lag, ageMs: ageMs < 0 ? undefined : ageMs, error: undefined, queues };
    } catch (error) {
      context.signal.throwIfAborted();
      if (!(error instanceof RocketMQError)) throw error;
      return { ...info, lag: undefined, ageMs: undefined, error: error.message, queues: [] };
    }
  };
  const groups = (await listGroups(context, topic, false)).filter(({ topics }) => topics.length > 0);
  const rank = ({ lag }: GroupLag): number => lag ?? Number.MAX_SAFE_INTEGER;
  return (await fanOut(groups, measure, GROUPS_AT_ONCE)).sort((a, b) => rank(b) - rank(a));
}
