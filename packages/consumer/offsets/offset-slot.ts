/**
 * Slots: how processes of one group share a folder, each with an offset file `slot-N.json` of its own.
 *
 * A slot belongs to the process that made its latest claim, the folder `slot-N.claim-T`. T counts up, so only one
 * process can make the next claim. The owner keeps touching its claim, and another process may take the slot once that
 * stops. A new file is first written inside the claim, which the next owner deletes before it reads. So an owner that
 * was only suspended can no longer replace the file.
 *
 * proper-lockfile and write-file-atomic are not used, as their signal hooks kill a process that is still draining in
 * a `process.once('SIGTERM')` handler.
 */
import { once } from 'node:events';
import { mkdir, mkdtemp, readdir, readFile, rename, rm, stat, utimes, writeFile } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { Worker } from 'node:worker_threads';
import { now, sleep, wallClock } from '../../support/time';

const TOUCH_INTERVAL_MS = 250;
/** Long enough for a busy host, and for file systems that round times to two seconds. */
const ABANDONED_AFTER_MS = 5000;
const CLAIM_NAME = /^slot-(\d+)\.claim-(\d+)$/;

/**
 * Runs on a thread of its own, so that a blocked event loop does not look like a dead process. It is text because a
 * bundle has no file to start a worker from.
 */
const KEEP_TOUCHING = `
  const { workerData: claim } = require('node:worker_threads');
  const { utimesSync } = require('node:fs');
  setInterval(() => {
    try {
      utimesSync(claim, new Date(), new Date());
    } catch {} // The next write finds out whether the claim is gone.
  }, ${TOUCH_INTERVAL_MS});`;

interface Claim {
  readonly slot: number;
  readonly turn: number;
}

/** A slot that this process holds. */
export class OffsetSlot {
  /** The slot's offset file, which may not exist yet. */
  readonly file: string;
  /** A folder inside the claim. Its random name keeps it ours even if the claim is deleted and made again. */
  readonly #drafts: string;
  readonly #toucher: Worker;

  private constructor(file: string, drafts: string, toucher: Worker) {
    this.file = file;
    this.#drafts = drafts;
    this.#toucher = toucher;
  }

  /** Takes the lowest slot that no living process holds, waiting as long as it takes to tell. */
  static async takeFirstFree(folder: string): Promise<OffsetSlot> {
    const turns = new Map((await claimsIn(folder)).map(({ slot, turn }) => [slot, turn]));
    const held = new Set<number>();
    await Promise.all(
      Array.from(turns, async ([slot, turn]) => {
        if (await isHeld(pathOf(folder, { slot, turn }))) held.add(slot);
      }),
    );
    for (let slot = 0; ; slot++) {
      const taken = !held.has(slot) && (await this.#take(folder, { slot, turn: (turns.get(slot) ?? 0) + 1 }));
      if (taken) return taken;
    }
  }

  /** Takes a slot that was never used, whose file therefore holds nobody's offsets. */
  static async takeUnused(folder: string): Promise<OffsetSlot> {
    await mkdir(folder, { recursive: true });
    const used = new Set((await readdir(folder)).map((name) => name.split('.')[0]));
    for (let slot = 0; ; slot++) {
      const taken = !used.has(`slot-${slot}`) && (await this.#take(folder, { slot, turn: 1 }));
      if (taken) return taken;
    }
  }

  /** Gives undefined if another process was quicker. */
  static async #take(folder: string, claim: Claim): Promise<OffsetSlot | undefined> {
    const path = pathOf(folder, claim);
    const drafts = await ignoring(
      ['EEXIST', 'ENOENT'],
      mkdir(path).then(() => mkdtemp(join(path, 'drafts-'))),
    );
    if (drafts === undefined) return undefined;
    // This turn may have been made and deleted before. A later claim then exists, and wins.
    const claims = (await claimsIn(folder)).filter(({ slot }) => slot === claim.slot);
    const latest = claims.pop();
    for (const earlier of claims) await rm(pathOf(folder, earlier), { recursive: true, force: true, maxRetries: 5 });
    if (latest?.turn !== claim.turn) return undefined;

    const toucher = new Worker(KEEP_TOUCHING, { eval: true, workerData: path, execArgv: [], env: {} });
    // If the thread dies later, the claim expires as if the process were suspended.
    await once(
      toucher.on('error', () => undefined),
      'online',
    );
    toucher.unref();
    return new OffsetSlot(join(folder, `slot-${claim.slot}.json`), drafts, toucher);
  }

  /** The file's bytes and the time of its last change, or undefined if there is no file. */
  async read(): Promise<{ bytes: Buffer; savedAt: number } | undefined> {
    const found = await ignoring(['ENOENT'], Promise.all([readFile(this.file), stat(this.file)]));
    return found && { bytes: found[0], savedAt: Math.max(0, Math.ceil(found[1].mtimeMs)) };
  }

  /** Replaces the file in one step. False, with the file untouched, if the slot is no longer ours. */
  async replace(text: string): Promise<boolean> {
    const draft = join(this.#drafts, basename(this.file));
    const replacing = writeFile(draft, text, { flush: true }).then(() => rename(draft, this.file));
    return (
      (await ignoring(
        ['ENOENT'],
        replacing.then(() => true),
      )) ?? false
    );
  }

  /** Frees the slot at once. The claim stays, with its time set to 0, so that turns keep counting up. */
  async release(): Promise<void> {
    await this.#toucher.terminate();
    await ignoring(
      ['ENOENT'],
      rm(this.#drafts, { recursive: true }).then(() => utimes(dirname(this.#drafts), 0, 0)),
    );
  }
}

function pathOf(folder: string, { slot, turn }: Claim): string {
  return join(folder, `slot-${slot}.claim-${turn}`);
}

/** Earliest turn first. */
async function claimsIn(folder: string): Promise<Claim[]> {
  await mkdir(folder, { recursive: true });
  return (await readdir(folder))
    .flatMap((name) => {
      const parts = CLAIM_NAME.exec(name);
      return parts ? [{ slot: Number(parts[1]), turn: Number(parts[2]) }] : [];
    })
    .sort((a, b) => a.turn - b.turn);
}

/** Waits for a new touch. A recent one is not enough, since its process may have been killed after it. */
async function isHeld(claim: string): Promise<boolean> {
  const deadline = now() + ABANDONED_AFTER_MS;
  let firstSeen: number | undefined;
  while (now() < deadline) {
    const touched = (await ignoring(['ENOENT'], stat(claim)))?.mtimeMs;
    const isTakenOver = touched === undefined;
    if (isTakenOver) return true;
    if (wallClock() - touched > ABANDONED_AFTER_MS) return false;
    if (touched !== (firstSeen ??= touched)) return true;
    await sleep(TOUCH_INTERVAL_MS / 5);
  }
  return false;
}

/** Gives undefined when `work` fails with one of `codes`. */
async function ignoring<T>(codes: readonly string[], work: Promise<T>): Promise<T | undefined> {
  try {
    return await work;
  } catch (error) {
    if (codes.includes((error as NodeJS.ErrnoException).code ?? '')) return undefined;
    throw error;
  }
}
