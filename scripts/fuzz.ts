/**
 * Feeds mutated input to the project's parsers. Each input must give a value or a RocketMQError, quickly and within a
 * memory cap. Parsers run on a worker thread, so that one that hangs can be stopped and its input saved.
 */
import { createHash, randomInt } from 'node:crypto';
import { mkdirSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { setImmediate } from 'node:timers/promises';
import { inspect, parseArgs } from 'node:util';
import { isMainThread, Worker, workerData } from 'node:worker_threads';
import { messageOf, RocketMQError } from '../packages/support/errors';
import { integer, oneOf } from '../packages/support/options';
import { now, within } from '../packages/support/time';
import { type Target, TARGETS } from './fuzz-targets';

const MAX_INPUT_BYTES = 256 * 1024;
const MAX_CASE_MS = 2000;
const MAX_HEAP_MB = 128;
/** Of the whole process: buffers and WASM memory are outside the heap. */
const MAX_RESIDENT_MB = 512;
const FAILURES = path.resolve(__dirname, '../.cache/fuzz');

interface Job {
  readonly name: string;
  readonly seed: number;
  /** Shared with the worker: the number of the case it is on, and how many it has accepted. */
  readonly counts: Int32Array;
}
const Count = { STARTED: 0, ACCEPTED: 1 } as const;

type Draw = (below: number) => number;
const EDGES = [0, 1, 15, 0x7f, 0x80, 0xff, 0x7fff, 0xffff, 0xffffff, 0x7fffffff, 0x80000000, 0xffffffff];

/** Each gives what takes the place of `piece`, a few bytes of the input. */
const MUTATIONS: ((piece: Buffer, draw: Draw, other: Buffer) => Uint8Array)[] = [
  (piece, draw) => Uint8Array.from(piece, (byte, index) => (index === 0 ? byte ^ (1 << draw(8)) : byte)),
  (piece, draw) => Uint8Array.from(piece, () => draw(256)),
  (piece, draw) => {
    const word = Buffer.alloc(4);
    word.writeUInt32LE(EDGES[draw(EDGES.length)] ?? 0);
    const edge = word.subarray(0, piece.length);
    return Buffer.concat([draw(2) ? edge : edge.reverse(), piece.subarray(4)]);
  },
  () => Buffer.alloc(0),
  (piece, draw) => Buffer.concat(Array<Buffer>(draw(16) ? 2 + draw(4) : 2 ** draw(15)).fill(piece)),
  (piece, draw, other) => other.subarray(draw(other.length)).subarray(0, draw(2) ? piece.length : draw(200)),
];

/** The input of one case. It depends on nothing but its arguments, so it can be made again after a failure. */
function inputOf({ samples }: Target, seed: number, index: number): Buffer {
  const entropy = createHash('shake128', { outputLength: 1024 }).update(`${seed} ${index}`).digest();
  let used = 0;
  const draw: Draw = (below) => entropy.readUInt32LE(4 * used++) % Math.max(1, below);
  const sample = (): Buffer => samples[draw(samples.length)] ?? Buffer.alloc(0);
  let input = sample();
  for (let left = 1 + draw(1 + draw(6)); left > 0; left--) {
    const start = draw(input.length);
    const end = start + 2 ** draw(5);
    const replacement =
      MUTATIONS[draw(MUTATIONS.length)]?.(input.subarray(start, end), draw, sample()) ?? Buffer.alloc(0);
    input = Buffer.concat([input.subarray(0, start), replacement, input.subarray(end)]);
  }
  return input.subarray(0, draw(10) ? MAX_INPUT_BYTES : draw(Math.min(input.length, MAX_INPUT_BYTES)));
}

async function loadTarget(name: string): Promise<Target> {
  const target = await TARGETS[name]?.();
  if (!target) throw new Error(`There is no target ${name}.`);
  return target;
}

/** Runs until it is terminated, or throws what the parser should not have. */
async function feed({ name, seed, counts }: Job): Promise<never> {
  const target = await loadTarget(name);
  for (;;) {
    const input = inputOf(target, seed, Atomics.add(counts, Count.STARTED, 1));
    try {
      target.parse(input);
      Atomics.add(counts, Count.ACCEPTED, 1);
    } catch (error) {
      if (!(error instanceof RocketMQError)) throw error;
    }
    // Node's zlib frees a failed call's memory on the next tick.
    await setImmediate();
  }
}

/** Watches a worker for `seconds` from its first case, and says what went wrong, if anything. */
async function findFault(job: Job, seconds: number): Promise<string | undefined> {
  const start = `require(${JSON.stringify(require.resolve('tsx/cjs'))}); require(${JSON.stringify(__filename)});`;
  const resourceLimits = { maxOldGenerationSizeMb: MAX_HEAP_MB };
  const worker = new Worker(start, { eval: true, workerData: job, resourceLimits, execArgv: [] });
  const failure = new Promise<unknown>((resolve) => worker.on('error', resolve));
  try {
    let [seen, seenAt, deadline] = [0, now(), Infinity];
    while (now() < deadline || now() - seenAt > MAX_CASE_MS / 10) {
      if (await within(50, failure)) return inspect(await failure);
      if (process.memoryUsage.rss() > MAX_RESIDENT_MB * 2 ** 20) return `Memory passed ${MAX_RESIDENT_MB} MB.`;
      const started = Atomics.load(job.counts, Count.STARTED);
      if (started > seen) [seen, seenAt, deadline] = [started, now(), Math.min(deadline, now() + seconds * 1000)];
      else if (started > 0 && now() - seenAt > MAX_CASE_MS) return `One input took over ${MAX_CASE_MS} ms.`;
    }
    return undefined;
  } finally {
    await worker.terminate();
  }
}

async function main(): Promise<void> {
  const { values } = parseArgs({
    options: { seconds: { type: 'string' }, seed: { type: 'string' }, target: { type: 'string', multiple: true } },
  });
  const seconds = integer(1)(Number(values.seconds ?? 20), '--seconds');
  const seed = integer(0)(Number(values.seed ?? randomInt(2 ** 31)), '--seed');
  const names = values.target?.map((name) => oneOf(Object.keys(TARGETS))(name, '--target')) ?? Object.keys(TARGETS);
  console.log(`Seed ${seed}, ${seconds} s for each target.`);
  for (const name of names) {
    const counts = new Int32Array(new SharedArrayBuffer(8));
    const fault = await findFault({ name, seed, counts }, seconds);
    const [started = 0, accepted = 0] = counts;
    console.log(`${name.padEnd(8)} ${fault ? 'FAILED' : 'ok'}  ${started} inputs, ${accepted} accepted`);
    if (!fault) continue;
    process.exitCode = 1;
    console.log(fault);
    if (started === 0) continue;
    const file = path.join(FAILURES, `${name}-${seed}-${started - 1}.bin`);
    mkdirSync(FAILURES, { recursive: true });
    writeFileSync(file, inputOf(await loadTarget(name), seed, started - 1));
    console.log(`The input is in ${file}.`);
  }
}

if (isMainThread) {
  main().catch((error: unknown) => {
    console.error(`${messageOf(error)}\nUsage: npm run fuzz -- [--seconds N] [--seed S] [--target NAME]...`);
    process.exitCode = 2;
  });
} else {
  void feed(workerData as Job);
}
