import { authorOf } from './offset-author';

const steady = {
  known: 100,
  written: 110,
  highest: 100,
  position: 120,
  crashFloor: undefined,
  lateWriteFloor: undefined,
};

test.each([
  ['what was stored', { found: 100 }, 'nobody'],
  ['a write of ours whose answer was lost', { found: 110 }, 'nobody'],
  ['no offset', { found: undefined }, 'nobody'],
  ['anything, after a jump', { found: 5, known: undefined }, 'nobody'],
  ['an offset that we have passed', { found: 115 }, 'nobody'],
  ['a lower offset', { found: 90 }, 'operator'],
  ['an offset ahead of us', { found: 500 }, 'operator'],
  ['a lower offset that a crash explains', { found: 90, crashFloor: 80 }, 'nobody'],
  ['a lower offset than a crash explains', { found: 70, crashFloor: 80 }, 'operator'],
  ["any lower offset in another server's copy", { found: 0, crashFloor: -1 }, 'nobody'],
  ["a lower offset that a predecessor's late write explains", { found: 90, lateWriteFloor: 90 }, 'nobody'],
  ['a lower offset than a late write explains', { found: 89, lateWriteFloor: 90 }, 'operator'],
  ['an offset ahead of us, after a break', { found: 500, crashFloor: 80 }, 'peer'],
  ['an offset ahead of us, just after a handover', { found: 500, lateWriteFloor: 90 }, 'peer'],
  [
    'our own offset from before a seek backwards, after a crash',
    { found: 500, highest: 500, crashFloor: -1 },
    'nobody',
  ],
])('the author of %s, %o, is %s', (_, evidence, author) => {
  expect(authorOf({ ...steady, ...evidence })).toBe(author);
});
