import fc from 'fast-check';
import { decodeRecallHandle, encodeRecallHandle } from './recall-handle';

test('a handle is URL-safe, and reads back as what it was made from', () => {
  const name = fc.string({ unit: fc.constantFrom(...'aZ9%|_-:?~>中'), minLength: 1, maxLength: 12 });
  const target = fc.record({
    topic: name,
    brokerName: name,
    dueAt: fc.integer({ min: 0, max: 2 ** 45 }),
    msgId: name,
    possibleCopies: fc.array(fc.record({ brokerName: name, spreadSeconds: fc.nat(60) }), { maxLength: 3 }),
  });
  const holds = (given) => {
    const handle = encodeRecallHandle(given);
    expect(handle).toMatch(/^[\w-]+=*$/);
    expect(decodeRecallHandle(handle)).toEqual(given);
  };
  fc.assert(fc.property(target, holds), { seed: 3, numRuns: 300 });
});

test.each(['', 'v2 t b 1 id', 'v1 t b soon id', 'v1 t b 1', 'v1 t b 1 id 9999:b'])('%j is no handle', (text) => {
  expect(decodeRecallHandle(Buffer.from(text).toString('base64'))).toBeUndefined();
});
