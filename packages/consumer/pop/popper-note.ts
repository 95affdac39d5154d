import { createHash } from 'node:crypto';
import type { MQClientInstance } from '../../client/mq-client-instance';
import { GroupNotes, type NoteKey } from '../offsets/group-notes';

const NEVER_POPPED = 0;
const PULLED_SINCE = 1;
/** The indexes from 0 up belong to the offset store. */
const NOTE_INDEX = -1;

/**
 * How a group has read a topic on one broker. `popping`: a member that pops is online. `popped`: the last one has
 * left. `pulled`: a member has pulled since then. `never`: no member of this library has ever popped there.
 */
export type PopHistory = 'popping' | 'popped' | 'pulled' | 'never';

/** A note on each broker that names one member which pops a topic. Orderly members, who pop no retries, write none. */
export class PopperNote {
  readonly #instance: MQClientInstance;
  readonly #consumerGroup: string;
  readonly #notes: GroupNotes;

  constructor(instance: MQClientInstance, consumerGroup: string) {
    this.#instance = instance;
    this.#consumerGroup = consumerGroup;
    this.#notes = new GroupNotes(instance, consumerGroup);
  }

  /** This client itself does not count as popping. */
  async read(topic: string, brokerName: string): Promise<PopHistory> {
    const { groups, clientId } = this.#instance;
    const value = await this.#notes.read(keyOf(topic, brokerName));
    if (value === NEVER_POPPED) return 'never';
    if (value === PULLED_SINCE) return 'pulled';
    const members = await groups.members(brokerName, this.#consumerGroup);
    return members.some((id) => id !== clientId && numberOf(id) === value) ? 'popping' : 'popped';
  }

  writePopping(topic: string, brokerName: string): Promise<void> {
    return this.#notes.write(keyOf(topic, brokerName), numberOf(this.#instance.clientId));
  }

  writePulled(topic: string, brokerName: string): Promise<void> {
    return this.#notes.write(keyOf(topic, brokerName), PULLED_SINCE);
  }
}

function keyOf(topic: string, brokerName: string): NoteKey {
  return { brokerName, topic, index: NOTE_INDEX };
}

function numberOf(clientId: string): number {
  return PULLED_SINCE + 1 + createHash('sha256').update(clientId).digest().readUIntBE(0, 6);
}
