import fc from 'fast-check';
import { runJava } from '../../scripts/java';
import { LimitExceededError } from '../support/errors';
import { compressBody, inflateBody, loadCodec } from './compression';
import { bodies, jsonLines, noise } from './compression.fixture';

test.each(['ZLIB', 'LZ4', 'ZSTD'])(
  "%s: the Java client inflates our bodies, and we inflate the Java client's",
  async (type) => {
    const originals = [
      ...fc.sample(bodies, { seed: 5, numRuns: 40 }).filter((body) => body.length > 1),
      ...[12, 13, 4096, 65_536, 65_537, 4 * 1024 * 1024 + 1].map(jsonLines),
      noise(200_000),
    ];
    const ours = await Promise.all(originals.map((body) => compressBody(body, type)));
    const { sysFlag } = ours[0];
    const input = originals
      .map(
        (body, i) =>
          `inflate ${sysFlag} ${ours[i].body.toString('base64')}\ncompress ${sysFlag} ${body.toString('base64')}\n`,
      )
      .join('');

    const answers = (await runJava('Codecs', [], { input })).split('\n').map((line) => Buffer.from(line, 'base64'));

    await loadCodec(sysFlag);
    originals.forEach((body, i) => {
      const [inflated, compressed] = answers.slice(2 * i);
      expect(inflated.equals(body)).toBe(true);
      expect(inflateBody(compressed, sysFlag, body.length).equals(body)).toBe(true);
      expect(() => inflateBody(compressed, sysFlag, body.length - 1)).toThrow(LimitExceededError);
    });
  },
);
