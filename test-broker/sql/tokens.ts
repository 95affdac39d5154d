import { InvalidArgumentError, quote } from '../../packages/remoting/errors';

const KEYWORDS = /^(?:NOT|AND|OR|BETWEEN|IN|TRUE|FALSE|NULL|IS)$/;
/** Plain names to 4.9. */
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

  /** Takes the next token if it is one of these symbols. */
  accept<T extends string>(...symbols: T[]): T | undefined {
    const { kind, text } = (this.#next ??= this.#scan());
    return kind === 'symbol' && symbols.includes(text as T) ? (this.take(kind) as T) : undefined;
  }

  expect(symbol: string): void {
    if (!this.accept(symbol)) this.fail(`${symbol} is missing`);
  }

  /** Takes the next token if it is of this kind. */
  take(wanted: Token['kind']): string | undefined {
    const { kind, text } = (this.#next ??= this.#scan());
    if (kind !== wanted) return undefined;
    this.#next = undefined;
    return text;
  }

  fail(problem: string): never {
    const at = this.#at - (this.#next?.text.length ?? 0) + 1;
    throw new InvalidArgumentError(`The selector ${quote(this.#source)} is invalid near character ${at}: ${problem}.`);
  }

  #scan(): Token {
    while (this.#match(BLANK) !== undefined);
    if (this.#at === this.#source.length) return { kind: 'end', text: '' };
    for (const [kind, pattern] of Object.entries(PATTERNS) as [Token['kind'], RegExp][]) {
      const text = this.#match(pattern);
      if (text === undefined) continue;
      const word = text.toUpperCase();
      const isKeyword = KEYWORDS.test(word) || (this.#hasTextOperators && TEXT_KEYWORDS.test(word));
      return isKeyword ? { kind: 'symbol', text: word } : { kind, text };
    }
    return this.fail(`${quote(this.#source.charAt(this.#at))} is not expected`);
  }

  #match(pattern: RegExp): string | undefined {
    pattern.lastIndex = this.#at;
    const text = pattern.exec(this.#source)?.[0];
    this.#at += text?.length ?? 0;
    return text;
  }
}
