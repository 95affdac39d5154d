import type { MessageQueue } from '../../protocol/message-queue';
import { fanOut } from '../../support/fan-out';
import { decodeList, encodeList, type FinishedList, MAX_LIST_WORDS, wordCountOf } from './finished-list';
import type { GroupNotes, NoteKey } from './group-notes';

/** Keeps one queue's `FinishedList` in its group's notes. Note 0 is the header, and the words follow. */
export class FinishedNotes {
  readonly #notes: GroupNotes;
  readonly #queue: MessageQueue;

  constructor(notes: GroupNotes, queue: MessageQueue) {
    this.#notes = notes;
    this.#queue = queue;
  }

  /** 0 if the queue has no list. */
  readHeader(): Promise<number> {
    return this.#notes.read(this.#key(0));
  }

  async read(header: number): Promise<FinishedList | undefined> {
    const keys = Array.from({ length: wordCountOf(header) }, (_, index) => this.#key(index + 1));
    return decodeList(header, await fanOut(keys, (key) => this.#notes.read(key)));
  }

  async write(list: FinishedList): Promise<void> {
    const { header, words } = encodeList(list);
    // The header goes first and alone, since a group's first notes can overwrite each other.
    await this.#notes.write(this.#key(0), header);
    await fanOut(words.entries(), ([index, word]) => this.#notes.write(this.#key(index + 1), word));
  }

  remove(): Promise<void> {
    return this.#notes.write(this.#key(0), 0);
  }

  #key(index: number): NoteKey {
    const { topic, brokerName, queueId } = this.#queue;
    // No topic has a space in its name, so these notes are apart from the topic's others.
    return { brokerName, topic: `${topic} finished`, index: queueId * MAX_LIST_WORDS + index };
  }
}
