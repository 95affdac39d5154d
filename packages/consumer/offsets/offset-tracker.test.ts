import fc from 'fast-check';
import { OffsetTracker } from './offset-tracker';

const step = fc.oneof(
  // A reply: the gap before each of its messages, and the offsets scanned after the last.
  fc.record({ kind: fc.constant('reply'), gaps: fc.array(fc.nat(3), { maxLength: 6 }), tail: fc.nat(3) }),
  fc.record({ kind: fc.constant('finish'), pick: fc.nat() }),
  fc.record({ kind: fc.constant('finish'), pick: fc.nat() }),
  fc.record({ kind: fc.constant('finishThrough'), pick: fc.nat() }),
);

test('the committable offset passes every finished message it can, and no unfinished one', () => {
  const property = fc.property(fc.nat(), fc.array(step, { maxLength: 80 }), (start, steps) => {
    const tracker = new OffsetTracker(start);
    const messages = [];
    let previous = start;
    for (const { kind, gaps, tail, pick } of steps) {
      if (kind === 'reply') {
        let next = tracker.cursor;
        const offsets = gaps.map((gap) => (next += gap + 1) - 1);
        const to = next + tail;
        if (offsets.length === 0) tracker.skip(to);
        else {
          const from = tracker.open(to);
          messages.push(...offsets.map((offset, i) => ({ offset, from: i ? offset : from, to: offsets[i + 1] ?? to })));
        }
      } else if (messages.length > 0) {
        const index = pick % messages.length;
        if (kind === 'finish') tracker.finish(messages[index].from, messages[index].to);
        else tracker.finishThrough(messages[index].to);
        for (const message of messages.slice(kind === 'finish' ? index : 0, index + 1)) message.done = true;
      }

      const first = messages.findIndex((message) => !message.done);
      if (first < 0) expect(tracker.committable).toBe(tracker.cursor);
      else {
        expect(tracker.committable).toBeLessThanOrEqual(messages[first].offset);
        expect(tracker.committable).toBeGreaterThan(messages[first - 1]?.offset ?? -1);
      }
      expect(tracker.finishedAhead).toBe(first < 0 ? 0 : messages.slice(first).filter(({ done }) => done).length);
      expect(tracker.committable).toBeGreaterThanOrEqual(previous);
      previous = tracker.committable;
    }
  });
  fc.assert(property, { seed: 1, numRuns: 200 });
});
