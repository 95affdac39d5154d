import Long from 'long';
import { RequestCode } from '../protocol/codes';
import { encodeRecord } from '../protocol/record';
import { QueueApi } from './queue-api';

const queue = { topic: 't', brokerName: 'b', queueId: 0 };
const STORE_TIMES = [100, 200, 200, 200, 200, 200, 300];
const fixed = { ...queue, flag: 0, sysFlag: 0, bornTimestamp: 0, reconsumeTimes: 0, commitLogOffset: Long.ZERO };
const rest = { bornHost: '127.0.0.1:1', storeHost: '127.0.0.1:1', body: Buffer.alloc(0), properties: '' };
const records = STORE_TIMES.map((storeTimestamp, queueOffset) =>
  encodeRecord({ ...fixed, ...rest, storeTimestamp, queueOffset }),
);

/** A broker whose search gives these answers, by timestamp. */
function brokerOf(version, answers) {
  const call = async (_, { code }, { timestamp, queueOffset }) => {
    if (code === RequestCode.SEARCH_OFFSET_BY_TIMESTAMP)
      return { version, ext: { offset: String(answers[timestamp]) } };
    const ext = { nextBeginOffset: '7', minOffset: '0', maxOffset: '7', suggestWhichBrokerId: '0' };
    return { version, code: 0, ext, body: Buffer.concat(records.slice(queueOffset)) };
  };
  return new QueueApi({ call }, { reader: () => 'address', knownMaster: () => 'address' });
}

test.each([
  ['4.9.7', 407, { 199: 1, 200: 3 }],
  ['5.0.0', 413, { 199: 1, 200: 3 }],
  ['5.1.0', 433, { 199: 1, 200: 3 }],
  ['5.1.1', 435, { 200: 1 }],
])('a search by time on %s finds the first of several messages that share the time', async (_, version, answers) => {
  expect(await brokerOf(version, answers).offsetAt('g', queue, 200)).toBe(1);
});
