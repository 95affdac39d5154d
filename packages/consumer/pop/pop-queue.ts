import { setMaxListeners } from 'node:events';
import { AccessDeniedError } from '../../client/errors';
import type { PopApi } from '../../client/pop-api';
import { loadCodec } from '../../compression/compression';
import type { Outcome } from '../../dispatch/feed';
import { Gate } from '../../dispatch/gate';
import { DELAY_LEVELS_MS, MessageFlag } from '../../protocol/codes';
import { MessageExt } from '../../protocol/message-ext';
import { type MessageQueue, queueKey } from '../../protocol/message-queue';
import type { PoppedRecords } from '../../protocol/pop-reply';
import type { RecordSource } from '../../protocol/record-set';
import { Roster } from '../../support/roster';
import { nextTurn, now, within } from '../../support/time';
import { ABORT_GRACE_MS } from '../group/timings';
import { type HeldQueue, undecodable } from '../held-queue';
import { usualDelayLevel } from '../send-back';
import { Tally } from '../topic-stats';
import type { Acks } from './acks';
import type { PopContext } from './pop-context';
import { PopBatch, type PopTiming, Receipt } from './receipt';
import { Renewals } from './renewals';
import { judge } from './suspects';

/** A message that has waited for this long with no worker free is given back, so that another member can take it. */
const MAX_WAIT_MS = 1000;
const MAX_RETRY_DELAY_MS = Math.max(...DELAY_LEVELS_MS);
const GIVE_BACK = { invisibleMs: 0, countsAsAttempt: false, autoRenew: false };

/** The popped messages of one queue that this member holds, from their arrival until they are settled. */
export class PopQueue implements HeldQueue {
  /** For retries, this is a queue of the POP retry topic. */
  readonly queue: MessageQueue;
  /** The subscribed topic. */
  readonly topic: string;
  readonly brokerName: string;
  readonly key: string;
  readonly orderly: boolean;
  readonly isRetry = false;
  /** The window pops only what free workers can take, so keeping one free would leave a message waiting. */
  readonly mayUseAllWorkers = true;
  readonly gate = new Gate(() => this.wake());
  readonly tally = new Tally();
  readonly api: PopApi;
  readonly acks: Acks;
  stopped = false;
  aborted = false;
  /** Where this member's last pop of the queue began and ended. */
  lastPop: { readonly from: number; readonly to: number } | undefined;
  readonly #context: PopContext;
  readonly #source: RecordSource;
  readonly #wireGroup: string;
  readonly #renewals: Renewals;
  readonly #stopping = new AbortController();
  readonly #batches = new Roster<PopBatch>();
  /** The receipts that wait for a worker are those from `#head` on. */
  #waiting: Receipt[] = [];
  #head = 0;
  /** What it counts for in the window's `waiting`. */
  #places = 0;
  #suspects = 0;
  #taken = 0;
  readonly #requests = new Set<Promise<unknown>>();
  readonly #onClosed = new Map<Receipt, () => void>();
  readonly #onEmpty: (() => void)[] = [];

  constructor(context: PopContext, topic: string, source: RecordSource) {
    this.queue = source.queue;
    this.topic = topic;
    this.brokerName = source.queue.brokerName;
    this.key = queueKey(source.queue);
    this.orderly = context.traits.orderly;
    this.api = context.api;
    this.acks = context.acksOf(this.brokerName);
    this.#context = context;
    this.#source = source;
    this.#wireGroup = source.namespace.wrap(context.config.consumerGroup);
    this.#renewals = new Renewals(context, this);
    setMaxListeners(0, this.#stopping.signal);
  }

  get stopping(): AbortSignal {
    return this.#stopping.signal;
  }

  /** How many messages wait for a worker. */
  get buffered(): number {
    return this.#waiting.length - this.#head;
  }

  /** The messages that it holds. */
  get receipts(): Receipt[] {
    return this.#batches.list().flatMap(({ receipts }) => receipts.filter(({ state }) => state !== 'closed'));
  }

  readonly wake = (): void => {
    if (!this.stopped) this.#context.reader.dispatcher.wake(this);
  };

  /** Adds what a pop took. */
  accept(part: PoppedRecords, timing: PopTiming): void {
    const { checkpoint, offsets, earlierPops } = part;
    const batch = new PopBatch(this, part, this.#source, timing, this.#wireGroup);
    if (checkpoint.startOffset >= (this.lastPop?.from ?? 0)) {
      this.lastPop = { from: checkpoint.startOffset, to: (offsets.at(-1) ?? 0) + 1 };
    }
    // A broker compares only the hashes of tags, and can give another group's retries.
    for (const offset of batch.open < offsets.length ? offsets : []) {
      const handle = { topic: this.topic, brokerName: this.brokerName, checkpoint, offset };
      const isWanted = batch.receipts.some((receipt) => receipt.offset === offset);
      if (!isWanted) void this.acks.add(handle, timing.sentAt + timing.invisibleMs);
    }
    if (batch.open === 0) return;
    this.tally.addPull(batch.arrivedAt - timing.sentAt);
    this.tally.pulled += batch.open;
    if (this.#batches.size === 0) this.#context.window.busyQueues++;
    this.#batches.add(batch);
    this.#context.host.budget.charge(this.#context.window.account, part.records.length);
    for (const receipt of batch.receipts) {
      if (earlierPops) receipt.earlierPops = earlierPops[offsets.indexOf(receipt.offset)] ?? 0;
      if (checkpoint.retryKind !== 0 && this.#judge(receipt) === 'suspect') this.#isolate(receipt);
      else this.#waiting.push(receipt);
    }
    this.#count();
    if (this.stopped || this.gate.paused) this.#giveBackWaiting();
    else this.wake();
  }

  available(at: number): number {
    return this.gate.isOpen(at) ? this.buffered : 0;
  }

  take(at: number): MessageExt | undefined {
    for (let receipt; (receipt = this.#waiting[this.#head]) && this.gate.isOpen(at);) {
      // The next tick ends an orderly queue whose time is running out.
      if (this.orderly && at >= this.#renewals.safeUntil(receipt)) break;
      if (!receipt.message && !this.#canDecode(receipt)) break;
      if (++this.#head === this.#waiting.length) this.#head = this.#waiting.length = 0;
      receipt.state = 'taken';
      receipt.takenAt = Math.min(receipt.takenAt, at);
      this.#taken++;
      this.#count();
      if (at >= receipt.expiresAt) this.close(receipt);
      else if (receipt.message ?? this.#admit(receipt)) return receipt.message;
    }
    return undefined;
  }

  putBack(message: MessageExt): void {
    const receipt = Receipt.of(message);
    if (receipt?.state !== 'taken') return;
    if (this.stopped) {
      this.#giveBack(receipt);
      return;
    }
    receipt.state = 'waiting';
    this.#taken--;
    const later = this.#waiting.findIndex(({ offset }, index) => index >= this.#head && offset > receipt.offset);
    this.#waiting.splice(later < 0 ? this.#waiting.length : later, 0, receipt);
    this.#count();
  }

  settle(message: MessageExt, outcome: Outcome): void {
    this.#context.reader.settle(this, message, outcome);
    this.#context.window.schedule();
  }

  noteCall(ms: number): void {
    this.tally.addCall(ms);
  }

  complete(message: MessageExt): void {
    const receipt = Receipt.of(message);
    // An orderly message that was given up may be running elsewhere by now.
    if (!receipt || (this.orderly && receipt.state === 'closed')) return;
    this.#context.window.noteFinished(now() - receipt.takenAt);
    this.close(receipt);
    if (receipt.isChanging) void this.#track(receipt.ack());
    else void receipt.ack();
  }

  async retryOnBroker(message: MessageExt, delayMs: number | undefined): Promise<boolean> {
    const receipt = Receipt.of(message) as Receipt;
    const usualMs = DELAY_LEVELS_MS[usualDelayLevel(message.reconsumeTimes) - 1] ?? MAX_RETRY_DELAY_MS;
    const invisibleMs = Math.ceil(Math.min(delayMs ?? usualMs, MAX_RETRY_DELAY_MS));
    if (receipt.state === 'closed') return true;
    this.gate.enter();
    const error = await this.#track(receipt.change({ invisibleMs, countsAsAttempt: true, autoRenew: false }));
    // After any other failure the message comes back by itself, at its old time or its new one.
    const isDenied = error instanceof AccessDeniedError;
    if (!isDenied) this.close(receipt);
    // Later, so that the queue does not count as idle before the copy is begun.
    void nextTurn().then(() => this.gate.leave());
    return !isDenied;
  }

  async countInSpan(work: Promise<void>): Promise<void> {
    const { window } = this.#context;
    window.settling++;
    await work;
    window.settling--;
    window.schedule();
  }

  /** Stops holding a message, and tells the broker nothing. */
  close(receipt: Receipt): void {
    const { state, batch } = receipt;
    if (state === 'closed') return;
    const { window, host } = this.#context;
    receipt.state = 'closed';
    if (state === 'taken') this.#taken--;
    if (state === 'suspect') this.#suspects--;
    this.#count();
    if (this.#onClosed.size > 0) this.#onClosed.get(receipt)?.();
    if (receipt.inflatedBytes > 0) host.budget.chargeInflated(window.account, -receipt.inflatedBytes);
    if (--batch.open > 0) return;
    this.#batches.delete(batch);
    host.budget.charge(window.account, -batch.reader.bytes.length);
    host.budget.serveLine();
    window.schedule();
    if (this.#batches.size > 0) return;
    window.busyQueues--;
    for (const resolve of this.#onEmpty.splice(0)) resolve();
  }

  /** Resolves when an open receipt is closed. Each can have one caller. */
  async closed(receipt: Receipt): Promise<void> {
    await new Promise<void>((resolve) => this.#onClosed.set(receipt, resolve));
    this.#onClosed.delete(receipt);
  }

  /** Resolves when it holds nothing, and the broker has been told. */
  async settled(): Promise<void> {
    if (this.#batches.size > 0) await new Promise<void>((resolve) => this.#onEmpty.push(resolve));
    await this.brokerTold();
  }

  /** Resolves when the requests about its messages have ended. An orderly call that was aborted gets only a moment. */
  async brokerTold(): Promise<void> {
    await Promise.all(this.#requests);
    await this.acks.idle();
  }

  setPaused(paused: boolean): void {
    if (paused === this.gate.paused) return;
    this.gate.paused = paused;
    if (paused) this.#giveBackWaiting();
    else this.wake();
  }

  tick(at: number): void {
    if (this.#batches.size === 0) return;
    const { demand, window } = this.#context;
    const first = this.#waiting[this.#head];
    // An orderly queue that has begun is closed to other members anyway.
    const hasBegun = this.orderly && (this.#taken > 0 || first?.index !== 0 || first.message !== undefined);
    const isOverdue = first && !hasBegun && at - first.batch.arrivedAt > MAX_WAIT_MS + window.aheadMs;
    if (this.gate.paused || (isOverdue && demand.freeCalls() === 0)) this.#giveBackWaiting();
    // A queue that is never empty would otherwise keep every receipt.
    this.#waiting.splice(0, this.#head);
    this.#head = 0;
    this.#renewals.tick(at);
  }

  /** Hands out nothing more, and gives back what has not started. What has started can still be settled. */
  stop(): void {
    if (this.stopped) return;
    this.stopped = true;
    this.#giveBackWaiting();
    this.#stopping.abort();
  }

  /** As `stop`, and ends the calls that still run. */
  abort(): void {
    this.stop();
    if (this.orderly && this.#taken > 0) void this.#track(this.#giveBackAfterCall());
    this.#context.reader.dispatcher.abort(this);
    this.aborted = true;
    for (const receipt of this.receipts) this.#giveBack(receipt);
  }

  #count(): void {
    const places = this.orderly ? Number(this.buffered > 0 && this.#taken === 0) : this.buffered + this.#suspects;
    this.#context.window.waiting += places - this.#places;
    this.#places = places;
  }

  #judge({ reconsumeTimes }: Receipt): ReturnType<typeof judge> {
    return judge(reconsumeTimes, this.#context.limit, this.#context.demand.autoRenew);
  }

  #isolate(receipt: Receipt): void {
    receipt.state = 'suspect';
    this.#suspects++;
    this.#context.suspects.add(this.#renewals.renew(receipt, false), async () => {
      if (receipt.state === 'suspect') await this.#renewals.renew(receipt, true);
      if (receipt.state !== 'suspect') return;
      receipt.state = 'waiting';
      this.#suspects--;
      this.#waiting.push(receipt);
      this.wake();
      await this.closed(receipt);
    });
  }

  #canDecode({ batch, index }: Receipt): boolean {
    const sysFlag = batch.reader.sysFlag(batch.positions[index] ?? 0);
    if ((sysFlag & MessageFlag.COMPRESSED) === 0) return true;
    const { budget, onCodecFailure } = this.#context.host;
    const loading = loadCodec(sysFlag);
    loading?.then(this.wake, onCodecFailure);
    return !loading && budget.mayInflate(this.wake);
  }

  /** Decodes a message that has been taken. False if it is not for the user, and has been settled here. */
  #admit(receipt: Receipt): boolean {
    const { host, health, window } = this.#context;
    const { batch, index, checkpoint, earlierPops } = receipt;
    let outcome: Outcome | undefined;
    let message: MessageExt;
    try {
      message = MessageExt.decode(batch, index, host.maxMessageBytes);
      if (batch.reader.sysFlag(batch.positions[index] ?? 0) & MessageFlag.COMPRESSED) {
        host.budget.chargeInflated(window.account, (receipt.inflatedBytes = message.body.length));
      }
    } catch (cause) {
      message = new MessageExt(batch, index);
      health.fault(this.topic, undecodable(message, this, cause));
      outcome = { kind: 'deadLetter', reason: 'undecodable' };
    }
    receipt.message = message;
    if (earlierPops > 0) MessageExt.countLocalRetry(message, earlierPops);
    // Of an orderly pop, only the first message can have ended the process.
    const hasComeBack = this.orderly ? index === 0 && earlierPops > 0 : checkpoint.retryKind !== 0;
    if (hasComeBack && this.#judge(receipt) === 'dead') outcome ??= { kind: 'deadLetter', reason: 'retries exhausted' };
    if (outcome) this.settle(message, outcome);
    else if (host.wants(message)) return true;
    else this.complete(message);
    return false;
  }

  #giveBackWaiting(): void {
    const waiting = this.#waiting.slice(this.#head);
    this.#waiting = [];
    this.#head = 0;
    const suspects = this.#suspects > 0 ? this.receipts.filter(({ state }) => state === 'suspect') : [];
    for (const receipt of [...waiting, ...suspects]) this.#giveBack(receipt);
  }

  /** If this fails, the message comes back when its invisible time is over. */
  #giveBack(receipt: Receipt): void {
    void this.#track(receipt.change(GIVE_BACK));
    this.close(receipt);
  }

  /**
   * Giving back an orderly message opens its queue to other members, whose calls would overlap with the one that runs.
   * If that call goes on, the queue stays closed until the invisible time is over.
   */
  async #giveBackAfterCall(): Promise<void> {
    const { receipts } = this;
    for (const receipt of receipts) this.close(receipt);
    if (await within(ABORT_GRACE_MS, this.gate.idle()))
      await Promise.allSettled(receipts.map((receipt) => receipt.change(GIVE_BACK)));
  }

  /** Has leaving the queue wait for a request. Resolves to its error, if it has one. */
  async #track(request: Promise<unknown>): Promise<unknown> {
    const ended = request.then(() => undefined).catch((thrown: unknown) => thrown);
    this.#requests.add(ended);
    const error = await ended;
    this.#requests.delete(ended);
    return error;
  }
}
