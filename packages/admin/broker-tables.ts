/** Reads the topics, groups and settings that a broker has. Names come out without the namespace. */
import { AdminRequests, type GroupSettings, parseBrokerConfig, type TopicSettings } from '../protocol/admin-requests';
import { readGroupList, readGroupTable, readTopicTable } from '../protocol/bodies-checked';
import { Permission } from '../protocol/codes';
import { ProducerRequests } from '../protocol/producer-requests';
import { Requests } from '../protocol/requests';
import { fanOut } from '../support/fan-out';
import type { AdminContext } from './admin-context';

/** A group's settings on one broker, with the topics that it is forbidden to read there. */
export type GroupEntry = GroupSettings & { readonly forbiddenTopics: readonly string[] };

/** Leaves out the names of other namespaces. */
function ownEntries<T>({ instance: { namespace } }: AdminContext, table: Record<string, T>): Map<string, T> {
  const entries = Object.entries(table).filter(([name]) => !namespace.isSet || namespace.unwrap(name) !== name);
  return new Map(entries.map(([name, value]) => [namespace.unwrap(name), value]));
}

export async function topicsOn(context: AdminContext, brokerName: string): Promise<Map<string, TopicSettings>> {
  const { body } = await context.instance.caller.call(brokerName, AdminRequests.allTopics, {});
  return ownEntries(context, readTopicTable(body).topicConfigTable);
}

/** Unlike the request for one group's settings, this never creates a group. */
export async function groupsOn(context: AdminContext, brokerName: string): Promise<Map<string, GroupEntry>> {
  const { body } = await context.instance.caller.call(brokerName, Requests.allGroupSettings, {});
  const { subscriptionGroupTable, forbiddenTable } = readGroupTable(body);
  const forbidden = ownEntries(context, forbiddenTable ?? {});
  const entries = [...ownEntries(context, subscriptionGroupTable)].map(([group, settings]) => {
    const topics = [...ownEntries(context, forbidden.get(group) ?? {})].filter(([, bits]) => bits & Permission.READ);
    return [group, { ...settings, forbiddenTopics: topics.map(([topic]) => topic) }] as const;
  });
  return new Map(entries);
}

/** These may include the broker's own credentials, so never print them all. */
export async function configOf({ instance }: AdminContext, brokerName: string): Promise<Map<string, string>> {
  return parseBrokerConfig((await instance.caller.call(brokerName, ProducerRequests.brokerConfig, {})).body);
}

/** The groups that subscribe to a topic now, or have an offset on it, sorted. */
export async function groupsOfTopic(
  { instance: { caller, namespace } }: AdminContext,
  topic: string,
  brokerNames: readonly string[],
): Promise<string[]> {
  const lists = await fanOut(brokerNames, async (brokerName) => {
    return readGroupList((await caller.call(brokerName, AdminRequests.groupsOfTopic, { topic })).body).groupList;
  });
  return [...new Set(lists.flat().map((group) => namespace.unwrap(group)))].sort();
}
