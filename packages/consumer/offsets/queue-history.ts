import pLimit from 'p-limit';
import { SerialTask } from '../../support/serial-task';
import { type MessageQueue, queueKey } from '../../protocol/message-queue';
import { RocketMQError } from '../../support/errors';
import { now, within } from '../../support/time';
import type { Member } from '../group/member';
import type { ProcessQueue } from '../pull/process-queue';
import type { Landmark } from './landmark';
import type { ProbeResult, QueueProbe } from './queue-probe';
import type { ConsumerStore } from './offset-store';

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
 * Makes sure that an offset still refers to the same messages.
 *
 * An offset is only a number. When a topic is deleted and created again, when a broker loses its newest messages, or
 * when a store is used with another cluster, that number skips messages that nobody has seen. So a landmark is
 * kept beside the offset. It is checked before the first pull, after every failure, and at intervals. If it is gone,
 * the queue goes back to the first message that may be new.
 */
export class QueueHistory {
  readonly #member: Member;
  readonly #store: ConsumerStore;
  readonly #probe: QueueProbe;
  readonly #options: HistoryOptions;
  readonly #oneAtATime = pLimit(1);
  readonly #fullCheck = new SerialTask(() => this.#oneAtATime(() => this.#checkLandmarks()));
  /** A landmark that was in the queue at the last check. */
  #checked: Landmark | undefined;
  /** The last message pulled. Only this one shows the loss of a short tail. */
  #newest: Landmark | undefined;
  #loaded = false;
  #unsaved = false;
  /** After a rewind, the old landmark has to stay in the store for as long as the old offset does. */
  #rewound = false;
  #checksRequired = 0;
  /** What the last full check has covered. */
  #lastCheck:
    { readonly checksRequired: number; readonly master: string | undefined; readonly routed: boolean } | undefined;
  #pastEnd = false;
  #resetTo: number | undefined;
  #checkedCursor = 0;
  #checkedAt = now();
  #nextUpdateAt = 0;

  constructor(member: Member, { store, probe }: { store: ConsumerStore; probe: QueueProbe }, options: HistoryOptions) {
    this.#member = member;
    this.#store = store;
    this.#probe = probe;
    this.#options = options;
  }

  /** Call it when the broker may have restarted, or the topic may have been deleted. */
  requireCheck(): void {
    this.#checksRequired++;
  }

  /** The master says that the queue ends before the offset that was pulled. */
  foundPastEnd(): void {
    this.#pastEnd = true;
    this.requireCheck();
  }

  /** An operator has chosen this offset. If it is past the end, the end is meant. */
  wasReset(offset: number): void {
    this.#resetTo = offset;
  }

  /** The check that must finish before the next pull, if one is needed. */
  pendingCheck(): Promise<void> | undefined {
    return this.#needsCheck() && this.#readsMaster() ? this.#fullCheck.run() : undefined;
  }

  tick(at: number): void {
    const run = this.#options.run();
    this.#newest = run?.lastPulled ?? this.#newest;
    if (!run || at < this.#nextUpdateAt) return;
    const moved = run.cursor !== this.#checkedCursor;
    const intervalMs = moved ? (this.#checked ? INTERVAL_MS : 0) : IDLE_INTERVAL_MS;
    if (!this.#unsaved && !this.#needsCheck() && at - this.#checkedAt < intervalMs) return;
    if (!this.#readsMaster()) return;
    this.#nextUpdateAt = Infinity;
    this.#update(true).then(
      () => (this.#nextUpdateAt = 0),
      // The queue's pulls and commits fail in the same way, and report it.
      () => (this.#nextUpdateAt = now() + INTERVAL_MS),
    );
  }

  /** Checks what has been read since the last check, and leaves a landmark for the next owner. It never rejects. */
  async finish(): Promise<void> {
    const { remoting } = this.#member.instance.transport;
    const master = this.#master();
    if (master === undefined || remoting.isFailing(master)) return;
    await within(LAST_CHECK_MS, this.#update(false));
  }

  async #update(evenIfIdle: boolean): Promise<void> {
    await this.pendingCheck();
    await this.#oneAtATime(async () => {
      const run = this.#options.run();
      if (!run || this.#needsCheck()) return;
      if (evenIfIdle || this.#unsaved || run.cursor !== this.#checkedCursor) await this.#advance(run);
    });
  }

  #master(): string | undefined {
    return this.#member.instance.routes.knownMaster(this.#options.queue.brokerName);
  }

  #isRouted(): boolean {
    const { topic, brokerName } = this.#options.queue;
    return this.#member.instance.routes.cached(topic)?.brokerNames.includes(brokerName) ?? false;
  }

  /** A slave may be behind, so a message that it lacks may still exist. */
  #readsMaster(): boolean {
    const master = this.#master();
    return master !== undefined && this.#member.instance.routes.reader(this.#options.queue.brokerName) === master;
  }

  #needsCheck(): boolean {
    const last = this.#lastCheck;
    return (
      last?.checksRequired !== this.#checksRequired ||
      last.master !== this.#master() ||
      last.routed !== this.#isRouted()
    );
  }

  async #checkLandmarks(): Promise<void> {
    const run = this.#options.run();
    if (!run || !this.#needsCheck()) return;
    this.#newest = run.lastPulled ?? this.#newest;
    const covered = { checksRequired: this.#checksRequired, master: this.#master(), routed: this.#isRouted() };
    // If this check fails, another is needed even if the route changes back.
    this.#lastCheck = undefined;
    const seen = new Set([this.#checked, this.#newest]);
    if (!this.#loaded) await this.#checkStored(run);
    for (const landmark of seen) {
      // A rewind leaves no landmark to check.
      if (landmark && (this.#checked ?? this.#newest)) await this.#rewindIfGone(landmark);
    }
    if (this.#pastEnd) await this.#returnFromPastEnd();
    this.#lastCheck = covered;
  }

  async #checkStored(run: ProcessQueue): Promise<void> {
    const [store, probe] = [this.#store, this.#probe];
    const { queue } = this.#options;
    const landmark = await store.readLandmark?.(queue);
    if (landmark && store.onBroker) {
      if (!(await probe.stillHas(queue, landmark, false))) await this.#rewindIfGone(landmark);
    } else if (landmark?.estimated) {
      const { landmark: found, minOffset } = await this.#readAt(landmark.offset);
      if (found && found.storeTimestamp > landmark.storeTimestamp)
        this.#rewind(await probe.firstUncounted(queue, landmark.storeTimestamp, found.storeTimestamp), minOffset);
    } else if (landmark) {
      // This store may come from another cluster, whose messages can be older too. Only the same message is proof.
      const result = await this.#readAt(landmark.offset);
      const hasExpired = landmark.offset < result.minOffset && result.minOffset < run.cursor;
      if (hasExpired || isGone(landmark, result, true)) this.#rewind(0, result.minOffset);
    }
    if (!this.#rewound && !landmark?.estimated) this.#checked = landmark;
    this.#loaded = true;
  }

  /** Replaces the landmark. The new one is taken before the old one is checked, so both belong to the same queue. */
  async #advance({ cursor, lastPulled }: ProcessQueue): Promise<void> {
    const { queue, commit } = this.#options;
    const [old, checksRequired] = [this.#checked, this.#checksRequired];
    let next = [old, lastPulled].find((landmark) => landmark?.offset === cursor - 1);
    if (!next && cursor > 0 && cursor !== this.#checkedCursor) next = (await this.#readAt(cursor - 1)).landmark;
    if (old && !(await this.#probe.stillHas(queue, old, true)) && (await this.#rewindIfGone(old))) return;
    if (checksRequired !== this.#checksRequired) return;
    this.#checked = next ?? old;
    this.#checkedCursor = cursor;
    this.#checkedAt = now();
    this.#unsaved ||= this.#checked !== old;
    if (!this.#unsaved) return;
    if (this.#rewound) await commit();
    await this.#store.writeLandmark?.(queue, this.#checked);
    this.#unsaved = this.#rewound = false;
  }

  async #rewindIfGone(landmark: Landmark): Promise<boolean> {
    const result = await this.#readAt(landmark.offset);
    if (!isGone(landmark, result, landmark.storeHost !== undefined)) return false;
    const offset = await this.#probe.firstAfter(this.#options.queue, landmark, (at) => this.#readAt(at));
    this.#rewind(offset, result.minOffset);
    return true;
  }

  /** Goes back to just after the last landmark, since later messages may be new. With no landmark, goes back to 0. */
  async #returnFromPastEnd(): Promise<void> {
    const { queue, run, reset } = this.#options;
    const maxOffset = await this.#member.instance.queues.maxOffset(queue);
    const cursor = run()?.cursor ?? 0;
    const intact = this.#newest ?? this.#checked;
    this.#pastEnd = false;
    if (cursor <= maxOffset) return;
    if (cursor === this.#resetTo) reset(maxOffset);
    else this.#rewind(intact && intact.offset < maxOffset ? intact.offset + 1 : 0, 0);
  }

  async #readAt(offset: number): Promise<ProbeResult> {
    for (;;) {
      const result = await this.#probe.read(this.#options.queue, offset);
      if (result.resetTo === undefined) return result;
      this.#options.reset(result.resetTo);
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
    this.#member.health.fault(queue.topic, error);
  }

  #recreated(): RocketMQError {
    const otherCause = this.#store.onBroker
      ? ''
      : ' Or the offset store was used with another cluster: give each cluster its own store or directory.';
    return new RocketMQError(
      'QUEUE_RECREATED',
      `${queueKey(this.#options.queue)} no longer has the messages that its offset refers to, so it is read from its ` +
        `beginning. Its topic was deleted and created again, or its broker lost data.${otherCause}`,
    );
  }
}

/** @param exactly whether any different message at that offset means that it is gone, and not only a newer one */
function isGone(landmark: Landmark, { landmark: found, maxOffset }: ProbeResult, exactly: boolean): boolean {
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
