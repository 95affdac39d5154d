import pLimit from 'p-limit';
import { SerialTask } from '../../support/serial-task';
import { type MessageQueue, queueKey } from '../../protocol/message-queue';
import { RocketMQError } from '../../support/errors';
import { now, within } from '../../support/time';
import type { ConsumerParts } from '../consumer-parts';
import type { ProcessQueue } from '../pull/process-queue';
import type { Landmark } from './landmark';
import type { Sighting } from './queue-probe';
import { RemoteBrokerOffsetStore } from './remote-broker-offset-store';

/** How often a queue that moves is checked, and gets a new landmark. */
const INTERVAL_MS = 5000;
/** A queue that stands still is checked too: it may have been created again and filled to exactly the same length. */
const IDLE_INTERVAL_MS = 30_000;
/** How long a handover waits for the last check. */
const LAST_CHECK_MS = 1000;

export interface HistoryOptions {
  readonly queue: MessageQueue;
  /** The present run of the queue, if it has one. */
  readonly run: () => ProcessQueue | undefined;
  /** Starts the queue again at an earlier offset. */
  readonly rewind: (offset: number) => void;
  /** Obeys a reset. */
  readonly reset: (offset: number) => void;
  /** Resolves once the store holds the queue's present offset. */
  readonly commit: () => Promise<void>;
}

/**
 * Makes sure that an offset still counts the same messages.
 *
 * An offset is only a number. When a topic is deleted and created again, when a broker loses its newest messages, or
 * when a store is used with another cluster, that number passes over messages that nobody has seen. So a landmark is
 * kept beside the offset. It is checked before the first pull, after every failure, and at intervals. If it is gone,
 * the queue goes back to the first message that may be new.
 */
export class QueueHistory {
  readonly #parts: ConsumerParts;
  readonly #options: HistoryOptions;
  readonly #inTurn = pLimit(1);
  readonly #fullCheck = new SerialTask(() => this.#inTurn(() => this.#clearDoubt()));
  /** A landmark that was in the queue at the last check. */
  #checked: Landmark | undefined;
  /** The last message pulled. Only this one shows the loss of a short tail. */
  #newest: Landmark | undefined;
  #loaded = false;
  #unsaved = false;
  /** After a rewind, the old landmark has to stay in the store for as long as the old offset does. */
  #rewound = false;
  #doubts = 0;
  /** What the last full check has covered. */
  #cleared: { readonly doubts: number; readonly master: string | undefined; readonly routed: boolean } | undefined;
  #pastEnd = false;
  #resetTo: number | undefined;
  #checkedCursor = 0;
  #checkedAt = now();
  #restUntil = 0;

  constructor(parts: ConsumerParts, options: HistoryOptions) {
    this.#parts = parts;
    this.#options = options;
  }

  /** The broker may have restarted, or the topic may have been deleted. */
  doubt(): void {
    this.#doubts++;
  }

  /** The master says that the queue ends before the offset that was pulled. */
  foundPastEnd(): void {
    this.#pastEnd = true;
    this.doubt();
  }

  /** An operator has chosen this offset. If it is past the end, the end is meant. */
  wasReset(offset: number): void {
    this.#resetTo = offset;
  }

  /** What has to end before more messages are taken from the broker, if anything. */
  pendingCheck(): Promise<void> | undefined {
    return this.#inDoubt() && this.#readsMaster() ? this.#fullCheck.run() : undefined;
  }

  tick(at: number): void {
    const run = this.#options.run();
    this.#newest = run?.lastPulled ?? this.#newest;
    if (!run || at < this.#restUntil) return;
    const moved = run.cursor !== this.#checkedCursor;
    const intervalMs = moved ? (this.#checked ? INTERVAL_MS : 0) : IDLE_INTERVAL_MS;
    if (!this.#unsaved && !this.#inDoubt() && at - this.#checkedAt < intervalMs) return;
    if (!this.#readsMaster()) return;
    this.#restUntil = Infinity;
    this.#update(true).then(
      () => (this.#restUntil = 0),
      // The queue's pulls and commits fail in the same way, and report it.
      () => (this.#restUntil = now() + INTERVAL_MS),
    );
  }

  /** Checks what has been read since the last check, and leaves a landmark for the next owner. It never rejects. */
  async finish(): Promise<void> {
    const { remoting } = this.#parts.instance.transport;
    const master = this.#master();
    if (master === undefined || remoting.isFailing(master)) return;
    await within(LAST_CHECK_MS, this.#update(false));
  }

  async #update(evenIfIdle: boolean): Promise<void> {
    await this.pendingCheck();
    await this.#inTurn(async () => {
      const run = this.#options.run();
      if (!run || this.#inDoubt()) return;
      if (evenIfIdle || this.#unsaved || run.cursor !== this.#checkedCursor) await this.#advance(run);
    });
  }

  #master(): string | undefined {
    return this.#parts.instance.routes.knownMaster(this.#options.queue.brokerName);
  }

  #isRouted(): boolean {
    const { topic, brokerName } = this.#options.queue;
    return this.#parts.instance.routes.cached(topic)?.brokerNames.includes(brokerName) ?? false;
  }

  /** A slave may be behind, so what it lacks proves nothing. */
  #readsMaster(): boolean {
    const master = this.#master();
    return master !== undefined && this.#parts.instance.routes.reader(this.#options.queue.brokerName) === master;
  }

  #inDoubt(): boolean {
    const cleared = this.#cleared;
    return cleared?.doubts !== this.#doubts || cleared.master !== this.#master() || cleared.routed !== this.#isRouted();
  }

  async #clearDoubt(): Promise<void> {
    const run = this.#options.run();
    if (!run || !this.#inDoubt()) return;
    this.#newest = run.lastPulled ?? this.#newest;
    const covered = { doubts: this.#doubts, master: this.#master(), routed: this.#isRouted() };
    // A check that fails leaves the doubt, even if the route changes back.
    this.#cleared = undefined;
    const seen = new Set([this.#checked, this.#newest]);
    if (!this.#loaded) await this.#checkStored(run);
    for (const landmark of seen) {
      // A rewind leaves no landmark to check.
      if (landmark && (this.#checked ?? this.#newest)) await this.#rewindIfGone(landmark);
    }
    if (this.#pastEnd) await this.#returnFromPastEnd();
    this.#cleared = covered;
  }

  async #checkStored(run: ProcessQueue): Promise<void> {
    const { store, probe } = this.#parts;
    const { queue } = this.#options;
    const landmark = await store.readLandmark?.(queue);
    if (landmark && store instanceof RemoteBrokerOffsetStore) {
      if (!(await probe.stillHas(queue, landmark, false))) await this.#rewindIfGone(landmark);
    } else if (landmark?.estimated) {
      const { landmark: found, minOffset } = await this.#look(landmark.offset);
      if (found && found.storeTimestamp > landmark.storeTimestamp)
        this.#rewind(await probe.firstUncounted(queue, landmark.storeTimestamp, found.storeTimestamp), minOffset);
    } else if (landmark) {
      // This store may come from another cluster, whose messages can be older too. Only the same message is proof.
      const sighting = await this.#look(landmark.offset);
      const hasExpired = landmark.offset < sighting.minOffset && sighting.minOffset < run.cursor;
      if (hasExpired || isGone(landmark, sighting, true)) this.#rewind(0, sighting.minOffset);
    }
    if (!this.#rewound && !landmark?.estimated) this.#checked = landmark;
    this.#loaded = true;
  }

  /** Replaces the landmark. The new one is taken before the old one is checked, so both belong to the same queue. */
  async #advance({ cursor, lastPulled }: ProcessQueue): Promise<void> {
    const { queue, commit } = this.#options;
    const [old, doubts] = [this.#checked, this.#doubts];
    let next = [old, lastPulled].find((landmark) => landmark?.offset === cursor - 1);
    if (!next && cursor > 0 && cursor !== this.#checkedCursor) next = (await this.#look(cursor - 1)).landmark;
    if (old && !(await this.#parts.probe.stillHas(queue, old, true)) && (await this.#rewindIfGone(old))) return;
    if (doubts !== this.#doubts) return;
    this.#checked = next ?? old;
    this.#checkedCursor = cursor;
    this.#checkedAt = now();
    this.#unsaved ||= this.#checked !== old;
    if (!this.#unsaved) return;
    if (this.#rewound) await commit();
    await this.#parts.store.writeLandmark?.(queue, this.#checked);
    this.#unsaved = this.#rewound = false;
  }

  async #rewindIfGone(landmark: Landmark): Promise<boolean> {
    const sighting = await this.#look(landmark.offset);
    if (!isGone(landmark, sighting, landmark.storeHost !== undefined)) return false;
    const offset = await this.#parts.probe.firstAfter(this.#options.queue, landmark, (at) => this.#look(at));
    this.#rewind(offset, sighting.minOffset);
    return true;
  }

  /** No landmark is gone. What lies behind the last one may be new, and with none that is the whole queue. */
  async #returnFromPastEnd(): Promise<void> {
    const { queue, run, reset } = this.#options;
    const maxOffset = await this.#parts.instance.queues.maxOffset(queue);
    const cursor = run()?.cursor ?? 0;
    const intact = this.#newest ?? this.#checked;
    this.#pastEnd = false;
    if (cursor <= maxOffset) return;
    if (cursor === this.#resetTo) reset(maxOffset);
    else this.#rewind(intact && intact.offset < maxOffset ? intact.offset + 1 : 0, 0);
  }

  async #look(offset: number): Promise<Sighting> {
    for (;;) {
      const sighting = await this.#parts.probe.look(this.#options.queue, offset);
      if (sighting.resetTo === undefined) return sighting;
      this.#options.reset(sighting.resetTo);
    }
  }

  #rewind(offset: number, minOffset: number): void {
    const { queue, rewind } = this.#options;
    const run = this.#options.run();
    if (!run) return;
    const resumeAt = Math.min(offset, run.committable);
    this.#checked = this.#newest = undefined;
    this.#checkedCursor = 0;
    this.#unsaved = this.#rewound = true;
    if (offset < run.cursor) rewind(resumeAt);
    const error = offset <= minOffset ? this.#recreated() : truncated(queue, resumeAt);
    this.#parts.health.fault(queue.topic, error);
  }

  #recreated(): RocketMQError {
    const otherCause =
      this.#parts.store instanceof RemoteBrokerOffsetStore
        ? ''
        : ' Or the offset store was used with another cluster: give each cluster its own store or directory.';
    return new RocketMQError(
      'QUEUE_RECREATED',
      `${queueKey(this.#options.queue)} no longer has the messages that its offset counted, so it is read from its ` +
        `beginning. Its topic was deleted and created again, or its broker lost data.${otherCause}`,
    );
  }
}

/** @param exactly whether any other message counts, and not only a newer one */
function isGone(landmark: Landmark, { landmark: found, maxOffset }: Sighting, exactly: boolean): boolean {
  if (!found) return landmark.offset >= maxOffset;
  if (!exactly) return found.storeTimestamp > landmark.storeTimestamp;
  return (
    found.storeTimestamp !== landmark.storeTimestamp || found.storeHost !== (landmark.storeHost ?? found.storeHost)
  );
}

function truncated(queue: MessageQueue, resumeAt: number): RocketMQError {
  return new RocketMQError(
    'QUEUE_TRUNCATED',
    `The broker has lost the newest messages of ${queueKey(queue)}, as can happen in a crash or failover. ` +
      `The queue goes on from offset ${resumeAt}, so that the messages in their place are not skipped.`,
  );
}
