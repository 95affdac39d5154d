import type { CaseSet } from './case';
import { trickle } from './stages';

const pop = { pop: true };
// Java's POP is slow, so these are few enough for its rounds. They share their topics with other cases.
const SMALL = { count: 400_000 };
const KIB = { bodyBytes: 1024, count: 400_000 };
const FEW = { bodyBytes: 1024, count: 60_000 };

/** POP beside the Java push consumer's, which the broker assigns. Java has no `SimpleConsumer` over remoting. */
// prettier-ignore
export const POP_CASES: CaseSet = {
  name: 'pop',
  title: 'POP',
  cases: [
    { name: 'pop-128b', title: 'POP, 128 B', data: SMALL, work: pop },
    { name: 'pop-1k', title: 'POP, 1 KiB', data: KIB, work: pop },
    { name: 'pop-rtt-20', title: 'POP, 1 KiB, 20 ms round trip', data: { ...FEW, count: 20_000 }, work: pop, roundTripMs: 20 },
    { name: 'pop-kv', title: 'POP on the KV engine, 1 KiB', setup: 'kv', data: FEW, work: pop },
    { name: 'pop-simple', title: 'SimpleConsumer, 1 KiB, 16 x receive(32) (Java: push)', data: KIB, work: { ...pop, mode: 'simple', concurrency: 16 } },
    { name: 'pop-latency', title: 'POP, from send to listener', stage: trickle, data: { count: 1600 }, work: { ...pop, mode: 'latency' } },
  ],
};
