import type { Properties } from '../../packages/protocol/properties';
import { Tokens } from './tokens';
import { compare, LONG_LIMIT, toDouble, type Value } from './values';

const MAX_DEPTH = 200;

type Evaluate = (properties: Properties) => Value;

interface Expression {
  readonly kind: 'constant' | 'property' | 'negation' | 'condition';
  readonly evaluate: Evaluate;
}

const ORDERS = {
  '>': (order: number) => order > 0,
  '>=': (order: number) => order >= 0,
  '<': (order: number) => order < 0,
  '<=': (order: number) => order <= 0,
};
const TEXT_TESTS = { CONTAINS: 'includes', STARTSWITH: 'startsWith', ENDSWITH: 'endsWith' } as const;
const WORDS = { TRUE: true, FALSE: false, NULL: null };

const keysOf = <T extends object>(table: T): (keyof T & string)[] => Object.keys(table) as (keyof T & string)[];
const constant = (value: Value): Expression => ({ kind: 'constant', evaluate: () => value });
const condition = (evaluate: Evaluate): Expression => ({ kind: 'condition', evaluate });
const valueOf = ({ kind, evaluate }: Expression): Value | undefined => (kind === 'constant' ? evaluate({}) : undefined);
const isBoolean = (expression: Expression): boolean =>
  expression.kind === 'condition' || (Object.values(WORDS) as unknown[]).includes(valueOf(expression));

function not({ evaluate }: Expression): Expression {
  return condition((properties) => {
    const value = evaluate(properties);
    return value === null ? null : !value;
  });
}

/** Three-valued AND (`decisive` is false) or OR (`decisive` is true). */
function join(decisive: boolean, terms: Expression[]): Expression {
  return condition((properties) => {
    let result: Value = !decisive;
    for (const { evaluate } of terms) {
      const value = evaluate(properties);
      if (value === decisive) return decisive;
      if (value === null) result = null;
    }
    return result;
  });
}

function equal(left: Expression, right: Expression): Expression {
  return condition((properties) => {
    const [a, b] = [left.evaluate(properties), right.evaluate(properties)];
    if (b === null) return a === null;
    return a === null ? null : compare(a, b) === 0;
  });
}

/**
 * Compiles a selector as a broker does, oddities included: text after a complete condition is ignored, NOT binds
 * tighter than a comparison, and a message matches only if the result is true and nothing failed on the way.
 * @throws InvalidArgumentError if a broker would refuse it
 */
export function compileSql(source: string, { isV5 }: { isV5: boolean }): (properties: Properties) => boolean {
  const { evaluate } = new Parser(new Tokens(source, isV5)).selector();
  return (properties) => {
    try {
      return evaluate(properties) === true;
    } catch {
      return false;
    }
  };
}

class Parser {
  readonly #tokens: Tokens;
  #depth = 0;

  constructor(tokens: Tokens) {
    this.#tokens = tokens;
  }

  selector(): Expression {
    return this.#asCondition(this.#or());
  }

  #or(): Expression {
    return this.#chain('OR', () => this.#chain('AND', () => this.#equality()));
  }

  #chain(operator: 'AND' | 'OR', term: () => Expression): Expression {
    const first = term();
    const rest: Expression[] = [];
    while (this.#tokens.accept(operator)) rest.push(term());
    if (rest.length === 0) return first;
    const terms = [first, ...rest].map((expression) => this.#asCondition(expression));
    return join(operator === 'OR', terms);
  }

  #equality(): Expression {
    const tokens = this.#tokens;
    let left = this.#comparison();
    for (let operator; (operator = tokens.accept('=', '<>', 'IS'));) {
      const isNegated = operator === 'IS' ? tokens.accept('NOT') : operator === '<>';
      if (operator === 'IS') tokens.expect('NULL');
      left = equal(left, operator === 'IS' ? constant(null) : this.#checkEquatable(left, this.#comparison()));
      if (isNegated) left = not(left);
    }
    return left;
  }

  #checkEquatable(left: Expression, right: Expression): Expression {
    if (valueOf(left) === null || valueOf(right) === null) this.#tokens.fail('write IS NULL');
    if (left.kind === 'constant' && right.kind === 'constant' && isBoolean(left) && !isBoolean(right)) {
      this.#tokens.fail('a boolean cannot be compared with that');
    }
    return right;
  }

  #comparison(): Expression {
    const tokens = this.#tokens;
    for (let left = this.#unary(); ;) {
      const order = tokens.accept(...keysOf(ORDERS));
      if (order) {
        left = this.#order(order, left, this.#unary());
        continue;
      }
      const isNegated = tokens.accept('NOT') !== undefined;
      const operator = tokens.accept('BETWEEN', 'IN', ...keysOf(TEXT_TESTS));
      if (operator === 'BETWEEN') left = this.#between(left, isNegated);
      else if (operator === 'IN') left = isNegated ? not(this.#in(left)) : this.#in(left);
      else if (operator) left = this.#textTest(TEXT_TESTS[operator], left, isNegated);
      else return isNegated ? tokens.fail('BETWEEN or IN is missing after NOT') : left;
    }
  }

  #order(operator: keyof typeof ORDERS, left: Expression, right: Expression): Expression {
    if ([left, right].some((side) => isBoolean(side) || typeof valueOf(side) === 'string')) {
      this.#tokens.fail(`${operator} compares numbers only`);
    }
    return condition((properties) => {
      const [a, b] = [left.evaluate(properties), right.evaluate(properties)];
      if (a === null || b === null) return null;
      const areText = typeof a === 'string' && typeof b === 'string';
      return ORDERS[operator](areText ? compare(toDouble(a), toDouble(b)) : compare(a, b));
    });
  }

  #between(value: Expression, isNegated: boolean): Expression {
    const low = this.#unary();
    this.#tokens.expect('AND');
    const high = this.#unary();
    if (isNegated) return join(true, [this.#order('<', value, low), this.#order('>', value, high)]);
    const within = join(false, [this.#order('>=', value, low), this.#order('<=', value, high)]);
    const [from, to] = [valueOf(low), valueOf(high)];
    if (from != null && to != null && compare(to, from) < 0) this.#tokens.fail('the bounds of BETWEEN are reversed');
    return within;
  }

  #in(left: Expression): Expression {
    if (left.kind !== 'property') this.#tokens.fail('IN needs a property on its left');
    const choices = new Set<Value>();
    this.#tokens.expect('(');
    do choices.add(this.#string());
    while (this.#tokens.accept(','));
    this.#tokens.expect(')');
    return condition((properties) => {
      const value = left.evaluate(properties);
      return value === null ? null : choices.has(value);
    });
  }

  /** False for a missing property or an empty search, with NOT too. */
  #textTest(method: (typeof TEXT_TESTS)[keyof typeof TEXT_TESTS], left: Expression, isNegated: boolean): Expression {
    const search = this.#string();
    return condition((properties) => {
      const value = left.evaluate(properties);
      return typeof value === 'string' && search !== '' && value[method](search) !== isNegated;
    });
  }

  #unary(): Expression {
    if (++this.#depth > MAX_DEPTH) this.#tokens.fail(`it is nested more than ${MAX_DEPTH} deep`);
    const expression = this.#prefixed(this.#tokens.accept('+', '-', 'NOT', '('));
    this.#depth--;
    return expression;
  }

  #prefixed(prefix: string | undefined): Expression {
    if (prefix === undefined) return this.#operand();
    const inner = prefix === '(' ? this.#or() : this.#unary();
    if (prefix === '(') this.#tokens.expect(')');
    if (prefix === 'NOT') return not(this.#asCondition(inner));
    if (prefix !== '-') return inner;
    const evaluate: Evaluate = (properties) => {
      const value = inner.evaluate(properties);
      return typeof value === 'number' || typeof value === 'bigint' ? -value : null;
    };
    return { kind: 'negation', evaluate };
  }

  #operand(): Expression {
    const tokens = this.#tokens;
    const word = tokens.accept(...keysOf(WORDS));
    if (word) return constant(WORDS[word]);
    const name = tokens.take('name');
    if (name) return { kind: 'property', evaluate: (all) => (Object.hasOwn(all, name) ? (all[name] ?? null) : null) };
    const integer = tokens.take('integer');
    if (integer) {
      const value = integer.length > 20 ? LONG_LIMIT : BigInt(integer.replace(/l$/i, ''));
      return value < LONG_LIMIT ? constant(value) : tokens.fail('a whole number needs more than 64 bits');
    }
    const double = tokens.take('double');
    if (!double) return constant(this.#string('a property, number or string'));
    const value = Number(double);
    return value > 0 && value < Infinity ? constant(value) : tokens.fail(`brokers refuse the number ${double}`);
  }

  #string(expected = 'a string in single quotes'): string {
    const text = this.#tokens.take('string') ?? this.#tokens.fail(`${expected} is missing`);
    return text.slice(1, -1).replaceAll("''", "'");
  }

  /** A bare property is text, which is never true. */
  #asCondition(expression: Expression): Expression {
    if (isBoolean(expression)) return expression;
    if (expression.kind !== 'property') this.#tokens.fail('a condition is missing');
    return condition((properties) => (expression.evaluate(properties) === null ? null : false));
  }
}
