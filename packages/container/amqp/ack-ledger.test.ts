import fc from 'fast-check';
import { AckLedger } from './ack-ledger';

test('the broker acknowledges exactly what was acknowledged, and never hears of a tag it does not hold', () => {
  const steps = fc.array(fc.tuple(fc.constantFrom('deliver', 'deliver', 'ack', 'ack', 'nack', 'flush'), fc.nat()), {
    size: 'large',
  });
  fc.assert(
    fc.property(steps, (script) => {
      const ledger = new AckLedger();
      const held = new Set();
      const open = [];
      let last = 0;
      for (const [step, pick] of [...script, ['flush', 0]]) {
        if (step === 'deliver') {
          ledger.delivered(++last);
          held.add(last);
          open.push(last);
        } else if (step === 'flush') {
          ledger.flush((tag, multiple) => {
            expect(held.delete(tag)).toBe(true);
            if (multiple) for (const earlier of held) if (earlier < tag) held.delete(earlier);
          });
          expect([...held]).toEqual(open);
        } else if (open.length > 0) {
          const [tag] = open.splice(pick % open.length, 1);
          if (step === 'ack') ledger.acknowledged(tag);
          else if (held.delete(tag)) ledger.refused(tag);
        }
      }
    }),
    { seed: 8, numRuns: 200 },
  );
});

test('a run of acknowledgements is one frame', () => {
  const ledger = new AckLedger();
  const send = jest.fn();
  for (let tag = 1; tag <= 250; tag++) ledger.delivered(tag);
  for (let tag = 200; tag >= 1; tag--) ledger.acknowledged(tag);
  ledger.flush(send);
  expect(send.mock.calls).toEqual([[200, true]]);
});
