import type { ConsumerStatus } from '../../../packages';
import { queueKey } from '../../../packages/protocol/message-queue';
import { retryTopicOf } from '../../../packages/protocol/names';
import type { Running } from '../consumer-process';
import type { Stage } from '../stage';
import { type Group, pops, sendsBack } from '../world';
import { groupBy } from './facts';

/** What a record holds beside its body. */
const RECORD_OVERHEAD_BYTES = 500;

function consumersOf({ fleet }: Stage, group: Group): Running[] {
  return fleet.alive().flatMap(({ running }) => running.get(group.name) ?? []);
}

/** What is wrong with a group, by its members' own status, on a cluster that is healthy. */
export function complaintsAbout(stage: Stage, group: Group): string[] {
  const complaints: string[] = [];
  const topics = sendsBack(group) ? [...group.topics, retryTopicOf(group.name)] : group.topics;
  for (const [reader, consumers] of groupBy(consumersOf(stage, group), ({ member }) => member.reader)) {
    const read: string[] = [];
    for (const { member, consumer } of consumers) {
      const status = consumer?.status();
      const who = `${group.name} in ${member.name}`;
      if (member.stoppingAt !== Infinity) complaints.push(`The shutdown of ${who} has not resolved.`);
      else if (member.startedAt === Infinity || !status) complaints.push(`The start of ${who} has not resolved.`);
      else complaints.push(...untruths(status, group).map((text) => `${who} ${text}.`));
      read.push(...(status?.queues ?? []).filter(({ state }) => state === 'consuming').map(queueKey));
    }
    for (const messageQueue of topics.flatMap((topic) => stage.queuesOf(topic))) {
      const queue = queueKey(messageQueue);
      const wanted = pops(group) && group.topics.includes(messageQueue.topic) ? consumers.length : 1;
      const readers = read.filter((key) => key === queue).length;
      if (readers !== wanted) complaints.push(`${queue} is read by ${readers} members of ${reader}.`);
    }
  }
  return complaints;
}

function untruths({ live, ready, problems, queues }: ConsumerStatus, group: Group): string[] {
  const ownsNone = !queues.some(({ topic }) => group.topics.includes(topic));
  const stale = problems.filter(({ code }) => !(code === 'NO_QUEUES_ASSIGNED' && ownsNone));
  return [
    ...stale.map(({ code, message }) => `still has the problem ${code} (${message})`),
    ...(live ? [] : ['is not live']),
    ...(ready ? [] : ['is not ready']),
    ...queues.filter(({ state }) => state !== 'consuming').map((it) => `is still ${it.state} ${queueKey(it)}`),
  ];
}

/** No consumer holds more than `maxBufferedBytes`, give or take one message. It counts the messages, and not the charge. */
export function checkMemory(stage: Stage): void {
  const { bodyBytes, groups } = stage.world;
  for (const group of groups) {
    for (const { member, consumer } of consumersOf(stage, group)) {
      const held = (consumer?.status().queues ?? []).reduce((sum, { buffered }) => sum + buffered * bodyBytes, 0);
      if (held <= group.maxBufferedBytes + bodyBytes + RECORD_OVERHEAD_BYTES) continue;
      const text = `${group.name} in ${member.name} holds ${held} bytes, and may hold ${group.maxBufferedBytes}.`;
      stage.report('memory', text, group.name);
    }
  }
}
