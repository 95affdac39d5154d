import { messageOf } from '../support/errors';
import { Tokens } from './sql-tokens';

/** Properties are text. A bigint is a whole number, a number is a double, and null is SQL's unknown. */
export type SqlValue = string | bigint | number | boolean | null;

const ORDERS = ['>', '>=', '<', '<='] as const;
const SEARCHES = ['CONTAINS', 'STARTSWITH', 'ENDSWITH'] as const;
type Order = (typeof ORDERS)[number];
type Search = (typeof SEARCHES)[number];

/** A selector or a part of one. `<>`, IS NULL and BETWEEN are spelled out in the others. */
export type Sql =
  | { readonly kind: 'constant'; readonly value: SqlValue }
  | { readonly kind: 'property'; readonly name: string }
  | { readonly kind: '-' | 'NOT'; readonly operand: Sql }
  | { readonly kind: 'AND' | 'OR'; readonly terms: readonly Sql[] }
  | { readonly kind: '=' | Order; readonly left: Sql; readonly right: Sql }
  | { readonly kind: 'IN'; readonly operand: Sql; readonly choices: ReadonlySet<SqlValue> }
  | { readonly kind: Search; readonly operand: Sql; readonly text: string; readonly isNegated: boolean };

export const LONG_LIMIT = 2n ** 63n;
const MAX_DEPTH = 200;
const WORDS = { TRUE: true, FALSE: false, NULL: null };
const FORMS =
  `Write tests such as a > 5, a <> 'text', a BETWEEN 1 AND 5, a IN ('x', 'y') or a IS NULL, ` +
  'joined by AND, OR and NOT (...). There is no LIKE, != or arithmetic.';

/**
 * Reads a selector as a broker does, oddities included: text after a complete condition is ignored, and NOT binds
 * tighter than a comparison.
 * @throws InvalidArgumentError if a broker would refuse it
 */
export function parseSql(selector: string, { isV5 }: { isV5: boolean }): Sql {
  return new Parser(new Tokens(selector, isV5), { strict: false }).selector();
}

/**
 * Says why a selector would be refused, or would not do what it reads as, or gives undefined.
 *
 * Servers do not check this reliably. The proxy accepts any text, and what a broker then cannot compile matches every
 * message. A broker drops whatever follows a complete condition, so `a LIKE 'x%'` passes and skips every message.
 */
export function sqlProblem(selector: string): string | undefined {
  try {
    new Parser(new Tokens(selector, true), { strict: true }).selector();
    return undefined;
  } catch (error) {
    return `${messageOf(error)} ${FORMS}`;
  }
}

const constant = (value: SqlValue): Sql => ({ kind: 'constant', value });
const notIf = (isNegated: boolean, operand: Sql): Sql => (isNegated ? { kind: 'NOT', operand } : operand);

function typeOf(sql: Sql): 'property' | 'number' | 'text' | 'boolean' | 'null' | 'test' {
  if (sql.kind !== 'constant') return sql.kind === 'property' ? 'property' : sql.kind === '-' ? 'number' : 'test';
  if (sql.value === null) return 'null';
  return typeof sql.value === 'string' ? 'text' : typeof sql.value === 'boolean' ? 'boolean' : 'number';
}

class Parser {
  readonly #tokens: Tokens;
  readonly #strict: boolean;
  #depth = 0;
  /** Where the latest test starts. */
  #testAt = 0;

  /** With `strict` it also refuses what brokers accept and then misread. */
  constructor(tokens: Tokens, { strict }: { strict: boolean }) {
    this.#tokens = tokens;
    this.#strict = strict;
  }

  selector(): Sql {
    const condition = this.#asCondition(this.#or());
    if (this.#strict && this.#tokens.take('end') === undefined) this.#tokens.fail('AND or OR is missing');
    return condition;
  }

  #or(): Sql {
    return this.#chain('OR', () => this.#chain('AND', () => this.#equality()));
  }

  #chain(kind: 'AND' | 'OR', term: () => Sql): Sql {
    const first = term();
    if (!this.#tokens.accept(kind)) return first;
    const terms = [this.#asCondition(first)];
    do terms.push(this.#asCondition(term()));
    while (this.#tokens.accept(kind));
    return { kind, terms };
  }

  #equality(): Sql {
    this.#testAt = this.#tokens.position;
    let left = this.#comparison();
    for (let operator; (operator = this.#tokens.accept('=', '<>', 'IS'));) {
      left = operator === 'IS' ? this.#isNull(left) : notIf(operator === '<>', this.#equal(left, this.#comparison()));
    }
    return left;
  }

  #isNull(left: Sql): Sql {
    const isNegated = this.#tokens.accept('NOT') !== undefined;
    this.#tokens.expect('NULL');
    if (left.kind !== 'property') this.#misread('IS needs a property on its left');
    return notIf(isNegated, { kind: '=', left, right: constant(null) });
  }

  #equal(left: Sql, right: Sql): Sql {
    const [a, b] = [typeOf(left), typeOf(right)];
    if (a === 'null' || b === 'null') this.#refuse('write IS NULL');
    if (a === 'boolean' && b !== a && right.kind === 'constant') this.#refuse('the two sides are of different kinds');
    if (a === 'test' || b === 'test') this.#misread('each side of = must be a property or a constant');
    if (a === 'boolean') this.#misread('TRUE or FALSE goes on the right');
    if (a !== b && a !== 'property' && b !== 'property') this.#misread('the two sides are of different kinds');
    return { kind: '=', left, right };
  }

  #comparison(): Sql {
    const tokens = this.#tokens;
    for (let left = this.#unary(); ;) {
      const order = tokens.accept(...ORDERS);
      if (order) {
        left = this.#order(order, left, this.#unary());
        continue;
      }
      const isNegated = tokens.accept('NOT') !== undefined;
      const operator = tokens.accept('BETWEEN', 'IN', ...SEARCHES);
      if (operator === 'BETWEEN') left = this.#between(left, isNegated);
      else if (operator === 'IN') left = notIf(isNegated, this.#in(left));
      else if (operator) left = this.#search(operator, left, isNegated);
      else return isNegated ? tokens.fail('BETWEEN or IN is missing after NOT') : left;
    }
  }

  #order(kind: Order, left: Sql, right: Sql): Sql {
    const isNumeric = (side: Sql): boolean => ['property', 'number'].includes(typeOf(side));
    if (!isNumeric(left) || !isNumeric(right)) this.#refuse('only numbers can be ordered');
    return { kind, left, right };
  }

  #between(value: Sql, isNegated: boolean): Sql {
    const low = this.#unary();
    this.#tokens.expect('AND');
    const high = this.#unary();
    if (isNegated) return { kind: 'OR', terms: [this.#order('<', value, low), this.#order('>', value, high)] };
    const terms = [this.#order('>=', value, low), this.#order('<=', value, high)];
    if (low.kind === 'constant' && high.kind === 'constant' && (high.value as number) < (low.value as number)) {
      this.#refuse('the bounds of BETWEEN are reversed');
    }
    return { kind: 'AND', terms };
  }

  #in(operand: Sql): Sql {
    if (operand.kind !== 'property') this.#refuse('IN needs a property on its left');
    const choices = new Set<SqlValue>();
    this.#tokens.expect('(');
    do choices.add(this.#string());
    while (this.#tokens.accept(','));
    this.#tokens.expect(')');
    return { kind: 'IN', operand, choices };
  }

  #search(kind: Search, operand: Sql, isNegated: boolean): Sql {
    if (operand.kind !== 'property') this.#misread(`${kind} needs a property on its left`);
    return { kind, operand, text: this.#string(), isNegated };
  }

  #unary(): Sql {
    if (++this.#depth > MAX_DEPTH) this.#tokens.fail(`it is nested more than ${MAX_DEPTH} deep`);
    const sql = this.#prefixed(this.#tokens.accept('+', '-', 'NOT', '('));
    this.#depth--;
    return sql;
  }

  #prefixed(prefix: '+' | '-' | 'NOT' | '(' | undefined): Sql {
    if (prefix === undefined) return this.#operand();
    if (prefix === '(') {
      const inner = this.#or();
      this.#tokens.expect(')');
      return inner;
    }
    const operand = this.#unary();
    if (prefix === 'NOT') return notIf(true, this.#asCondition(operand, 'NOT needs brackets around a whole test'));
    if (typeOf(operand) !== 'number') this.#misread('only a number can have a sign');
    return prefix === '-' ? { kind: '-', operand } : operand;
  }

  #operand(): Sql {
    const tokens = this.#tokens;
    const word = tokens.accept('TRUE', 'FALSE', 'NULL');
    if (word) return constant(WORDS[word]);
    const name = tokens.take('name');
    if (name) return { kind: 'property', name };
    const integer = tokens.take('integer');
    if (integer) {
      const value = integer.length > 20 ? LONG_LIMIT : BigInt(integer.replace(/l$/i, ''));
      return value < LONG_LIMIT ? constant(value) : this.#refuse('a whole number needs more than 64 bits');
    }
    const double = tokens.take('double');
    if (!double) return constant(this.#string('a property, number or string'));
    if (Number(double) === 0) this.#refuse('brokers refuse a zero with a point or an exponent. Write 0');
    return Number(double) < Infinity ? constant(Number(double)) : this.#refuse('a number is out of range');
  }

  #string(expected = 'a string in single quotes'): string {
    const text = this.#tokens.take('string') ?? this.#tokens.fail(`${expected} is missing`);
    return text.slice(1, -1).replaceAll("''", "'");
  }

  /** Brokers let a bare property or NULL stand for a condition, which is then never true. */
  #asCondition(sql: Sql, problem = 'an operator that brokers know is missing'): Sql {
    const type = typeOf(sql);
    if (type === 'number' || type === 'text') this.#refuse(problem);
    if (type === 'property' || type === 'null') this.#misread(problem);
    return sql;
  }

  #refuse(problem: string): never {
    return this.#tokens.fail(problem, this.#testAt);
  }

  #misread(problem: string): void {
    if (this.#strict) this.#refuse(problem);
  }
}
