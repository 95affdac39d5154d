import fc from 'fast-check';
import { KeyLanes } from './key-lanes';

const step = fc.record({
  kind: fc.constantFrom(...'add add add begin begin extend finish finish putBack end end clear'.split(' ')),
  pick: fc.nat(),
});

/** Drives the lanes, and compares each answer with what plain lists of messages and calls allow. */
function play(keys, steps) {
  const lanes = new KeyLanes();
  let [waiting, out, next, signals] = [[], [], 0, 0];
  const calls = [];
  lanes.onFree = () => signals++;
  const isFree = (key) => ![...out, ...calls].some((message) => message.key === key);
  const oldest = (key) => waiting.filter((it) => it.key === key).sort((a, b) => a.queueOffset - b.queueOffset)[0];
  const freeKeys = () => new Set(waiting.map(({ key }) => key).filter(isFree));
  const handOut = (message) => out.push(...waiting.splice(waiting.indexOf(message), 1));
  const takeOut = (list, pick) => list.splice(pick % (list.length || 1), 1)[0];
  const actions = {
    add(pick) {
      waiting.push({ key: `k${pick % keys}`, queueOffset: next++, body: Buffer.alloc(pick % 7) });
      lanes.add(waiting.at(-1).key, waiting.at(-1));
    },
    begin() {
      const [free, message] = [freeKeys(), lanes.beginCall()];
      if (!message) return expect(free.size).toBe(0);
      expect(free).toContain(message.key);
      expect(message).toBe(oldest(message.key));
      handOut(message);
      calls.push(message);
    },
    extend() {
      // A batch is filled before its call runs.
      const before = calls.length;
      actions.begin();
      if (calls.length === before) return;
      const message = lanes.extendCall(calls.at(-1));
      expect(message).toBe(oldest(calls.at(-1).key));
      if (message) handOut(message);
    },
    finish: (pick) => out.length > 0 && lanes.finish(takeOut(out, pick)),
    putBack: (pick) => out.length > 0 && waiting.push(takeOut(out, pick)) && lanes.putBack(waiting.at(-1)),
    end: (pick) => calls.length > 0 && lanes.endCall(takeOut(calls, pick)),
    clear(pick) {
      if (pick % 4 > 0) return;
      const late = out;
      lanes.clear();
      [waiting, out] = [[], []];
      for (const message of late) lanes.putBack(message);
    },
  };
  const act = ({ kind, pick }) => {
    const [ready, signalled] = [lanes.ready, signals];
    actions[kind](pick);
    const { size } = new Set([...waiting, ...out, ...calls].map(({ key }) => key));
    const bytes = waiting.reduce((sum, { body }) => sum + body.length, 0);
    expect([lanes.ready, lanes.size, lanes.waiting, lanes.waitingBytes].join()).toBe(
      [freeKeys().size, size, waiting.length, bytes].join(),
    );
    if (kind !== 'add' && lanes.ready > ready) expect(signals).toBeGreaterThan(signalled);
  };
  steps.forEach(act);
  while (lanes.size > 0) for (const kind of ['finish', 'end', 'begin']) act({ kind, pick: 0 });
  expect([...waiting, ...out, ...calls]).toEqual([]);
}

test('a key runs one call at a time and in order, a free key never waits, and no key is left behind', () => {
  const steps = fc.array(step, { minLength: 40, maxLength: 120 });
  fc.assert(fc.property(fc.integer({ min: 1, max: 6 }), steps, play), { seed: 20, numRuns: 150 });
});
