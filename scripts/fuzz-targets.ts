/** The parsers that this project wrote, each with valid inputs to start from. */
import Long from 'long';
import { encodeBatch } from '../packages/protocol/batch';
import { MessageFlag } from '../packages/protocol/codes';
import { compressBody, type CompressionType, inflateBody, loadCodec } from '../packages/compression/compression';
import { parseBody } from '../packages/protocol/json';
import { MessageExt } from '../packages/protocol/message-ext';
import { Namespace } from '../packages/protocol/names';
import { encodeProperties } from '../packages/protocol/properties';
import { encodeRecord, type StoredRecord } from '../packages/protocol/record';
import { RecordSet } from '../packages/protocol/record-set';
import { toSelector, toSubscriptionData } from '../packages/protocol/selector';
import { encodeFrame, HeaderEncoding } from '../packages/remoting/command';
import { FrameReader } from '../packages/remoting/frame-reader';
import { compileSql } from '../test-broker/sql/compile';

/** A parser under test. */
export interface Target {
  readonly samples: readonly Buffer[];
  /** Must return, or throw a RocketMQError. */
  parse(input: Buffer): unknown;
}

const MAX_BODY_BYTES = 1024 * 1024;
const TEXT = Buffer.from(Array.from({ length: 60 }, (_, id) => `{"id":${id ** 3},"paid":${id % 3 > 0}}`).join('\n'));
const fromText = (...texts: string[]): Buffer[] => texts.map((text) => Buffer.from(text));

function frames(): Target {
  const payload = { code: 11, remark: 'FOUND', ext: { topic: 'orders', é: 7 }, body: Buffer.from('body') };
  const samples = Object.values(HeaderEncoding).map((encoding) =>
    encodeFrame(payload, { encoding, version: 515, opaque: 1, flag: 1 }),
  );
  return {
    samples: [...samples, Buffer.concat(samples)],
    parse(input) {
      const reader = new FrameReader(() => undefined);
      const cut = (input.at(-1) ?? 0) % (input.length + 1);
      reader.push(input, cut);
      reader.push(input.subarray(cut));
    },
  };
}

async function records(): Promise<Target> {
  const properties = encodeProperties({ TAGS: 'paid', KEYS: 'a b', UNIQ_KEY: 'AB12', RETRY_TOPIC: 'ns%orders' });
  const entry = { flag: 0, body: Buffer.from('body'), properties };
  const plain: StoredRecord = {
    ...entry,
    topic: 'orders',
    queueId: 1,
    queueOffset: 2 ** 33,
    commitLogOffset: Long.fromNumber(2 ** 40),
    sysFlag: 0,
    bornTimestamp: 1.7e12,
    bornHost: '127.0.0.1:50000',
    storeTimestamp: 1.7e12,
    storeHost: '127.0.0.1:10911',
    reconsumeTimes: 2,
  };
  const zstd = await compressBody(entry.body, 'ZSTD');
  await loadCodec(zstd.sysFlag);
  const samples = [
    plain,
    { ...plain, topic: 't'.repeat(130), bornHost: '[::1]:50000', storeHost: '[::1]:10911' },
    { ...plain, sysFlag: MessageFlag.NEED_UNWRAP | MessageFlag.INNER_BATCH, body: encodeBatch([entry, entry]) },
    { ...plain, ...zstd },
  ].map(encodeRecord);
  const queue = { topic: '%RETRY%billing', brokerName: 'broker-a', queueId: 0 };
  return {
    samples: [...samples, Buffer.concat(samples)],
    parse(input) {
      const set = new RecordSet(input, {
        queue,
        namespace: new Namespace('ns'),
        tags: input.length % 2 ? ['paid'] : [],
      });
      return set.positions.map((_, index) => MessageExt.decode(set, index, MAX_BODY_BYTES).toJSON());
    },
  };
}

function json(): Target {
  return {
    samples: fromText(
      '{"brokerAddrTable":{"b":{"brokerAddrs":{0:"127.0.0.1:10911"},"acting":false}},"clusters":{"C":["b",null]}}',
      '{"tps":-1.5e3,"offsetTable":{{"brokerName":"b","queueId":0,"topic":"t\\u00e9\\n"}:{"at":9007199254740993}}}',
      '{"a-b":[{"n":1}],"c":{"$ref":"$.a\\\\-b[0]"},"d":{"self":{"$ref":"@"},"up":{"$ref":".."}},"__proto__":{}}',
    ),
    parse: parseBody,
  };
}

async function codec(type: CompressionType): Promise<Target> {
  const bodies = [TEXT.subarray(0, 20), TEXT, Buffer.alloc(200_000, TEXT), Buffer.alloc(MAX_BODY_BYTES)];
  const packed = await Promise.all(bodies.map((body) => compressBody(body, type)));
  const sysFlag = packed[0]?.sysFlag ?? 0;
  await loadCodec(sysFlag);
  return {
    samples: packed.map(({ body }) => body),
    parse(input) {
      if (inflateBody(input, sysFlag, MAX_BODY_BYTES).length > MAX_BODY_BYTES) throw new Error('The limit was passed.');
    },
  };
}

function tags(): Target {
  return {
    samples: fromText('*', 'paid || refunded', ' a||b || 世界 ||', 'a or b, c'),
    parse: (input) => toSubscriptionData('orders', toSelector(input.toString()), 1),
  };
}

function sql(): Target {
  return {
    samples: fromText(
      "(n BETWEEN -1 AND 5.5e1 OR s NOT IN ('a', 'it''s')) AND NOT b = TRUE",
      "s IS NOT NULL AND (s CONTAINS 'b' OR s STARTSWITH 'a') AND n <> 9223372036854775807",
    ),
    parse: (input) => compileSql(input.toString(), { isV5: input.length % 2 === 0 })({ n: '5', s: 'abc', b: 'true' }),
  };
}

/** By the name that `--target` takes. */
export const TARGETS: Readonly<Record<string, () => Target | Promise<Target>>> = {
  frames,
  records,
  json,
  lz4: () => codec('LZ4'),
  zlib: () => codec('ZLIB'),
  zstd: () => codec('ZSTD'),
  tags,
  sql,
};
