import { InvalidArgumentError, quote } from '../support/errors';

const KEYWORDS = /^(?:NOT|AND|OR|BETWEEN|IN|TRUE|FALSE|NULL|IS)$/;
/** 4.9 reads these as property names. */
const TEXT_KEYWORDS = /^(?:CONTAINS|STARTSWITH|ENDSWITH)$/;

const BLANK = /[ \t\n\r\f]+|--[^\r\n]*[\r\n]|\/\*[^]*?\*\//y;
const PATTERNS = {
  double: /(?:\d+\.\d*|\.\d+)(?:e[+-]?\d+)?|\d+e[+-]?\d+/iy,
  integer: /0|[1-9]\d*l?/iy,
  string: /(?:'[^']*')+/y,
  name: /[a-z_$][\w$]*/iy,
  symbol: /<>|[<>]=?|[=(),+-]/y,
};

interface Token {
  /** Keywords are symbols, in upper case. */
  readonly kind: keyof typeof PATTERNS | 'end';
  readonly text: string;
  readonly at: number;
}

/** Reads an SQL92 selector token by token. Like the broker, it looks at no more text than it is asked for. */
export class Tokens {
  readonly #source: string;
  readonly #hasTextOperators: boolean;
  #at = 0;
  #next: Token | undefined;

  constructor(source: string, hasTextOperators: boolean) {
    this.#source = source;
    this.#hasTextOperators = hasTextOperators;
  }

  /** Where the next token starts. */
  get position(): number {
    return this.#peek().at;
  }

  /** Takes the next token if it is one of these symbols. */
  accept<T extends string>(...symbols: readonly T[]): T | undefined {
    return symbols.includes(this.#peek().text as T) ? (this.take('symbol') as T | undefined) : undefined;
  }

  expect(symbol: string): void {
    if (!this.accept(symbol)) this.fail(`${symbol} is missing`);
  }

  /** Takes the next token if it is of this kind. */
  take(wanted: Token['kind']): string | undefined {
    const { kind, text } = this.#peek();
    if (kind !== wanted) return undefined;
    this.#next = undefined;
    return text;
  }

  /** Throws, quoting the selector from `at` on. */
  fail(problem: string, at = this.position): never {
    const rest = this.#source.slice(at);
    const where = rest === '' ? 'It ends too early' : `It cannot be read from ${quote(rest, 40)} on`;
    throw new InvalidArgumentError(`${where}: ${problem}.`);
  }

  #peek(): Token {
    return (this.#next ??= this.#scan());
  }

  #scan(): Token {
    while (this.#match(BLANK) !== undefined);
    const at = this.#at;
    if (at === this.#source.length) return { kind: 'end', text: '', at };
    for (const [kind, pattern] of Object.entries(PATTERNS) as [Token['kind'], RegExp][]) {
      const text = this.#match(pattern);
      if (text === undefined) continue;
      const word = text.toUpperCase();
      const isKeyword = KEYWORDS.test(word) || (this.#hasTextOperators && TEXT_KEYWORDS.test(word));
      return isKeyword ? { kind: 'symbol', text: word, at } : { kind, text, at };
    }
    return this.fail(`${quote(this.#source.charAt(at))} is not expected`, at);
  }

  #match(pattern: RegExp): string | undefined {
    pattern.lastIndex = this.#at;
    const text = pattern.exec(this.#source)?.[0];
    this.#at += text?.length ?? 0;
    return text;
  }
}
