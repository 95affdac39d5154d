import fc from 'fast-check';
import { packProperties, unpackProperties } from './packed-properties';
import { decodeProperties, encodeProperties, MAX_PROPERTIES_BYTES } from './properties';

const name = fc.stringMatching(/^[a-zA-Z]{1,12}$/);
const value = fc
  .tuple(fc.constantFrom('x', '名', '😀'), fc.integer({ min: 1, max: 3000 }))
  .map(([char, count]) => char.repeat(count));

test('whatever is packed leaves room for a broker, and is unpacked to the same body, flags and properties', () => {
  let packedCount = 0;
  const property = fc.property(
    fc.dictionary(name, value, { minKeys: 5, maxKeys: 14 }),
    fc.uint8Array(),
    fc.constantFrom(0, 0x101, 0x301),
    (given, bytes, sysFlag) => {
      const content = { body: Buffer.from(bytes), sysFlag, properties: encodeProperties(given) };
      fc.pre(Buffer.byteLength(content.properties) < 60_000);
      const packed = packProperties(content);
      if (packed !== content) packedCount++;
      expect(Buffer.byteLength(packed.properties)).toBeLessThan(MAX_PROPERTIES_BYTES - 600);
      const { properties, ...rest } = unpackProperties(packed);
      expect({ ...rest, properties: decodeProperties(properties) }).toEqual({ ...content, properties: { ...given } });
    },
  );
  fc.assert(property, { seed: 1, numRuns: 200 });
  expect(packedCount).toBeGreaterThan(20);
});

test.each(['9,0', 'x', '1,', '-1,0'])('a record with the marker %j is left as it is', (marker) => {
  const content = {
    body: Buffer.from('abc'),
    sysFlag: 0,
    properties: encodeProperties({ PROPERTIES_IN_BODY: marker }),
  };
  expect(unpackProperties(content)).toBe(content);
});
