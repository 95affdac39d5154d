import { execFileSync } from 'node:child_process';
import { tmpdir } from 'node:os';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { buildSync } from 'esbuild';
import fc from 'fast-check';
import { LimitExceededError, ProtocolError, RocketMQError } from '../support/errors';
import { nextTurn } from '../support/time';
import { compressBody, inflateBody, loadCodec } from './compression';
import { bodies, jsonLines, noise } from './compression.fixture';

const seeded = { seed: 2, numRuns: 100 };
const MiB = 1024 * 1024;

describe.each([
  ['ZLIB', 0x301],
  ['LZ4', 0x101],
  ['ZSTD', 0x201],
])('%s', (type, sysFlag) => {
  const compress = async (body) => (await compressBody(body, type)).body;
  beforeAll(() => loadCodec(sysFlag));

  test("it has Java's sysFlag, and once loaded needs no waiting", async () => {
    expect((await compressBody(Buffer.from('a'), type)).sysFlag).toBe(sysFlag);
    expect(loadCodec(sysFlag)).toBeUndefined();
  });

  test('a body comes back whole at exactly its limit, and is refused one byte below', async () => {
    await fc.assert(
      fc.asyncProperty(bodies, async (body) => {
        const packed = await compress(body);
        expect(inflateBody(packed, sysFlag, Math.max(1, body.length)).equals(body)).toBe(true);
        if (body.length > 1) expect(() => inflateBody(packed, sysFlag, body.length - 1)).toThrow(LimitExceededError);
      }),
      { ...seeded, examples: [[Buffer.alloc(0)], [noise(200_000)], [jsonLines(4 * MiB + 1)]] },
    );
  });

  test('a body cut anywhere is refused', async () => {
    const packed = await compress(jsonLines(1000));
    for (let length = 0; length < packed.length; length++) {
      expect(() => inflateBody(packed.subarray(0, length), sysFlag, MiB)).toThrow(ProtocolError);
    }
  });

  test('a damaged body gives bytes within the limit or a typed error, and harms no later body', async () => {
    const body = jsonLines(3000);
    const packed = await compress(body);
    fc.assert(
      fc.property(fc.nat(packed.length - 1), fc.integer({ min: 1, max: 255 }), (at, flip) => {
        const damaged = Buffer.from(packed);
        damaged[at] ^= flip;
        try {
          return inflateBody(damaged, sysFlag, 4000).length <= 4000;
        } catch (error) {
          return error instanceof RocketMQError;
        }
      }),
      { ...seeded, numRuns: 1000 },
    );
    expect(inflateBody(packed, sysFlag, MiB).equals(body)).toBe(true);
  });

  test('a small body that inflates hugely is refused', async () => {
    const bomb = await compress(Buffer.alloc(8 * MiB));
    expect(() => inflateBody(bomb, sysFlag, 1000)).toThrow(LimitExceededError);
  });

  test('a result holds little more memory than its size, and later bodies leave it alone', async () => {
    const originals = [Buffer.alloc(MiB, 'a'), noise(20_000), jsonLines(50_000), jsonLines(51_000), noise(10)];
    const packed = await Promise.all(originals.map(compress));
    packed
      .map((body) => inflateBody(body, sysFlag, 16 * MiB))
      .forEach((result, index) => {
        expect(result.equals(originals[index])).toBe(true);
        expect(result.buffer.byteLength).toBeLessThanOrEqual(Math.max(Buffer.poolSize, result.length * 1.3));
      });
  });
});

test('codec 0 is zlib, and an unknown codec is refused', async () => {
  const { body } = await compressBody(Buffer.from('old producer'), 'ZLIB');
  expect(inflateBody(body, 0x1, 100).toString()).toBe('old producer');
  expect(loadCodec(0x401)).toBeUndefined();
  expect(() => inflateBody(body, 0x401, 100)).toThrow(/unknown codec 4/);
});

test('zstd loads in a test that has replaced fetch, and leaves that as it was', async () => {
  const stub = jest.spyOn(globalThis, 'fetch').mockRejectedValue(new Error('No network in tests.'));
  await jest.isolateModulesAsync(() => jest.requireActual('./compression').loadCodec(0x201));
  expect(globalThis.fetch).toBe(stub);
  expect(stub).not.toHaveBeenCalled();
  stub.mockRestore();
});

test('a run of corrupt zlib bodies does not pile up memory', async () => {
  setFlagsFromString('--expose-gc');
  const collect = runInNewContext('gc');
  const heldBytes = () => {
    // Buffers that one collection finds are freed by the start of the next.
    collect();
    collect();
    return process.memoryUsage().arrayBuffers;
  };
  const { body, sysFlag } = await compressBody(Buffer.alloc(MiB), 'ZLIB');
  inflateBody(body, sysFlag, MiB);
  const before = heldBytes();
  for (let i = 0; i < 40; i++) expect(() => inflateBody(body.subarray(0, -1), sysFlag, MiB)).toThrow(ProtocolError);
  expect(heldBytes() - before).toBeLessThan(10 * MiB);
});

test('a bundle with no files beside it inflates every codec', async () => {
  const packed = await Promise.all(['ZLIB', 'LZ4', 'ZSTD'].map((type) => compressBody(Buffer.from(type), type)));
  const contents = `
    import { inflateBody, loadCodec } from './compression';
    (async () => {
      for (const { body, sysFlag } of ${JSON.stringify(packed)}) {
        await loadCodec(sysFlag);
        console.log(inflateBody(Buffer.from(body), sysFlag, 100).toString());
      }
    })();`;
  const bundle = buildSync({
    stdin: { contents, resolveDir: __dirname },
    bundle: true,
    platform: 'node',
    write: false,
  });
  const printed = execFileSync(process.execPath, { input: bundle.outputFiles[0].text, cwd: tmpdir() });
  expect(printed.toString()).toBe('ZLIB\nLZ4\nZSTD\n');
});

test.each(['ZLIB', 'LZ4', 'ZSTD'])(
  'the event loop runs while many bodies wait to be compressed with %s',
  async (type) => {
    const body = jsonLines(48 * 1024);
    await compressBody(body, type);
    const turns = [];
    let turn = 0;
    const all = Array.from({ length: 500 }, () => compressBody(body, type).then(() => turns.push(turn)));
    for (; turns.length < all.length; turn++) await nextTurn();
    expect(new Set(turns).size).toBeGreaterThan(2);
  },
);
