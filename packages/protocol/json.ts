/**
 * The JSON dialect of request and response bodies, as Java's fastjson writes it. It differs from JSON in that a key may
 * be a bare integer or an object, integers have 64 bits, and a repeated object may be written as `{"$ref":"path"}`.
 */
import { InvalidArgumentError, LimitExceededError, ProtocolError, quote } from '../support/errors';

/** Real bodies nest about six deep. */
const MAX_DEPTH = 64;
/** A frame full of real tables has about 800,000 values, in 100,000 objects. One full of `{}` would take 300 MB. */
const MAX_VALUES = 1_000_000;
const MAX_CONTAINERS = 200_000;
/** V8 makes room for every index below a small integer key, such as 12 KB for `{1000:0}`, unless it has met a huge one. */
const WASTEFUL_INDEX = /^[1-9]\d+$/;
const HUGE_INDEX = 2 ** 31;
/** A 64-bit integer has 20 characters. Converting very long ones to bigint would take more than linear time. */
const MAX_INTEGER_LENGTH = 40;

const SPACE = /[ \t\r\n]*/y;
const WORD = /true|false|null/y;
const INTEGER = /-?(?:0|[1-9]\d*)/y;
const FRACTION = /(?:\.\d+)?(?:[eE][+-]?\d+)?/y;
const PLAIN_TEXT = /[^"\\]*/y;
const REFERENCE = /"\$ref"[ \t\r\n]*:[ \t\r\n]*(?="[$@.])/y;
/** One step of a reference's path: `.name`, where a backslash escapes the next character, or `[index]`. */
const PATH_STEP = /\.((?:[^.[\\]|\\.){0,4096})|\[(\d+)\]/sy;

type Container = unknown[] | Record<string, unknown> | Map<unknown, unknown>;

/**
 * Parses a body. Integer keys become string keys, a table with object keys becomes a Map (an empty one is `{}`: read
 * either with `entriesOf`), and an integer that a number cannot hold exactly becomes a bigint.
 */
export function parseBody(body: Buffer): unknown {
  return new Parser(body.toString()).parse();
}

/** The entries of a parsed table, whether it came as a Map, as an object or not at all. */
export function entriesOf<K, V>(table: Map<K, V> | Record<string, V> | undefined): [K, V][] {
  return table instanceof Map ? [...table] : (Object.entries(table ?? {}) as [K, V][]);
}

/** Writes a body. A Map's keys are written as the values they are, a Set as an array; undefined is left out. */
export function serializeBody(value: unknown): Buffer {
  return Buffer.from(serialize(value, 0));
}

function serialize(value: unknown, depth: number): string {
  if (value === undefined || value === null) return 'null';
  if (typeof value === 'bigint') return value.toString();
  if (typeof value === 'function' || typeof value === 'symbol') {
    throw new InvalidArgumentError(`A ${typeof value} cannot be written as JSON.`);
  }
  if (typeof value !== 'object') return JSON.stringify(value);
  if (depth === MAX_DEPTH) throw tooDeep();
  if (Array.isArray(value) || value instanceof Set) {
    return `[${Array.from(value as Iterable<unknown>, (item) => serialize(item, depth + 1)).join()}]`;
  }
  const members = entriesOf(value as Record<string, unknown>)
    .filter(([, item]) => item !== undefined)
    .map(([key, item]) => `${serialize(key, depth + 1)}:${serialize(item, depth + 1)}`);
  return `{${members.join()}}`;
}

function tooDeep(): LimitExceededError {
  return new LimitExceededError(`A JSON body is nested more than ${MAX_DEPTH} deep.`);
}

class Parser {
  readonly #text: string;
  #at = 0;
  #values = 0;
  #containers = 0;
  /** The containers being filled, outermost first. */
  readonly #open: Container[] = [];

  constructor(text: string) {
    this.#text = text;
  }

  parse(): unknown {
    const root = this.#value();
    if (this.#peek() !== undefined) this.#fail('the end');
    return root;
  }

  /** Reads one value. `place` gets a container while it is still empty, so that references can pass through it. */
  #value(place?: (value: unknown) => void): unknown {
    let value: unknown;
    this.#count(1);
    if (this.#take('[')) {
      const array: unknown[] = [];
      place?.(array);
      return this.#fill(array, ']', () => this.#value((item) => array.push(item)));
    } else if (!this.#take('{')) {
      value = this.#scalar();
    } else if (this.#peek() === '"' && this.#match(REFERENCE)) {
      value = this.#resolve(this.#string());
      this.#expect('}');
      this.#countAgain(value);
    } else {
      const table = this.#peek() === '{' ? new Map<unknown, unknown>() : {};
      place?.(table);
      return this.#fill(table, '}', () => this.#member(table));
    }
    place?.(value);
    return value;
  }

  #count(values: number): void {
    this.#values += values;
    if (this.#values > MAX_VALUES) throw new LimitExceededError(`A JSON body has more than ${MAX_VALUES} values.`);
  }

  /** The values that a reference points to count again towards the limit, since a reader visits them again. */
  #countAgain(target: unknown): void {
    const found = new Set([target]);
    for (const value of found) {
      if (typeof value !== 'object' || value === null) continue;
      const items: unknown[] = value instanceof Map ? [...value].flat() : Object.values(value);
      this.#count(items.length);
      for (const item of items) if (typeof item === 'object') found.add(item);
    }
  }

  #fill(container: Container, end: string, readItem: () => void): Container {
    if (++this.#containers > MAX_CONTAINERS)
      throw new LimitExceededError(`A JSON body has more than ${MAX_CONTAINERS} objects and arrays.`);
    if (this.#open.push(container) > MAX_DEPTH) throw tooDeep();
    if (!this.#take(end)) {
      do readItem();
      while (this.#take(','));
      this.#expect(end);
    }
    this.#open.pop();
    return container;
  }

  #member(table: Map<unknown, unknown> | Record<string, unknown>): void {
    if (table instanceof Map) {
      const key = this.#value();
      this.#expect(':');
      this.#value((value) => table.set(key, value));
      return;
    }
    const key = this.#peek() === '"' ? this.#string() : this.#match(INTEGER) || this.#fail('a key');
    this.#expect(':');
    if (WASTEFUL_INDEX.test(key)) {
      table[HUGE_INDEX] = undefined;
      Reflect.deleteProperty(table, HUGE_INDEX);
    }
    // Assigning to `__proto__` would change the prototype.
    this.#value((value) =>
      Object.defineProperty(table, key, { value, enumerable: true, writable: true, configurable: true }),
    );
  }

  #scalar(): unknown {
    if (this.#peek() === '"') return this.#string();
    const word = this.#match(WORD);
    if (word) return word === 'null' ? null : word === 'true';
    const integer = this.#match(INTEGER) || this.#fail('a value');
    const fraction = this.#match(FRACTION);
    const number = Number(integer + fraction);
    if (fraction || Number.isSafeInteger(number)) return number;
    if (integer.length > MAX_INTEGER_LENGTH) {
      throw new LimitExceededError(`A JSON body has an integer of more than ${MAX_INTEGER_LENGTH} characters.`);
    }
    return BigInt(integer);
  }

  #string(): string {
    const start = this.#at++;
    for (this.#match(PLAIN_TEXT); this.#text[this.#at] === '\\'; this.#match(PLAIN_TEXT)) this.#at += 2;
    try {
      return JSON.parse(this.#text.slice(start, ++this.#at)) as string;
    } catch {
      this.#at = start;
      return this.#fail('a well-formed string');
    }
  }

  /** A reference names something that began earlier: its own container, that one's parent, or a path from the root. */
  #resolve(path: string): unknown {
    let target: unknown;
    if (path === '@') target = this.#open.at(-1);
    else if (path === '..') target = this.#open.at(-2);
    else if (path.startsWith('$')) target = follow(this.#open[0], path);
    if (target === undefined) throw new ProtocolError(`A JSON body refers to ${quote(path)}, which it does not hold.`);
    return target;
  }

  /** Consumes what `pattern` matches here; empty if nothing does. */
  #match(pattern: RegExp): string {
    const start = (pattern.lastIndex = this.#at);
    if (pattern.test(this.#text)) this.#at = pattern.lastIndex;
    return this.#text.slice(start, this.#at);
  }

  #peek(): string | undefined {
    if (this.#text.charCodeAt(this.#at) <= 0x20) this.#match(SPACE);
    return this.#text[this.#at];
  }

  #take(char: string): boolean {
    const found = this.#peek() === char;
    if (found) this.#at++;
    return found;
  }

  #expect(char: string): void {
    if (!this.#take(char)) this.#fail(`"${char}"`);
  }

  #fail(expected: string): never {
    throw new ProtocolError(`A JSON body is malformed: expected ${expected} at character ${this.#at}.`);
  }
}

function follow(root: unknown, path: string): unknown {
  let node = root;
  for (PATH_STEP.lastIndex = 1; PATH_STEP.lastIndex < path.length;) {
    const step = PATH_STEP.exec(path);
    const key = step?.[1]?.replace(/\\(.)/gs, '$1') ?? step?.[2];
    if (key === undefined || typeof node !== 'object' || node === null || !Object.hasOwn(node, key)) return undefined;
    node = (node as Record<string, unknown>)[key];
  }
  return node;
}
