import type { Properties } from '../../packages/protocol/properties';
import { parseSql, type Sql, type SqlValue } from '../../packages/protocol/sql-syntax';
import { compare, toDouble } from './values';

const ORDERS = {
  '>': (order: number) => order > 0,
  '>=': (order: number) => order >= 0,
  '<': (order: number) => order < 0,
  '<=': (order: number) => order <= 0,
};
const SEARCHES = { CONTAINS: 'includes', STARTSWITH: 'startsWith', ENDSWITH: 'endsWith' } as const;

/**
 * Compiles a selector as a broker does: a message matches only if the result is true and nothing failed on the way.
 * @throws InvalidArgumentError if a broker would refuse it
 */
export function compileSql(source: string, broker: { isV5: boolean }): (properties: Properties) => boolean {
  const sql = parseSql(source, broker);
  return (properties) => {
    try {
      return evaluate(sql, properties) === true;
    } catch {
      return false;
    }
  };
}

function evaluate(sql: Sql, properties: Properties): SqlValue {
  switch (sql.kind) {
    case 'constant':
      return sql.value;
    case 'property':
      return Object.hasOwn(properties, sql.name) ? (properties[sql.name] ?? null) : null;
    case '-': {
      const value = evaluate(sql.operand, properties);
      return typeof value === 'number' || typeof value === 'bigint' ? -value : null;
    }
    case 'NOT': {
      const truth = truthOf(sql.operand, properties);
      return truth === null ? null : !truth;
    }
    case 'AND':
    case 'OR':
      return join(sql.kind === 'OR', sql.terms, properties);
    case 'IN': {
      const value = evaluate(sql.operand, properties);
      return value === null ? null : sql.choices.has(value);
    }
    case 'CONTAINS':
    case 'STARTSWITH':
    case 'ENDSWITH': {
      // False for a missing property or an empty search, with NOT too.
      const value = evaluate(sql.operand, properties);
      return typeof value === 'string' && sql.text !== '' && value[SEARCHES[sql.kind]](sql.text) !== sql.isNegated;
    }
    default:
      return relate(sql.kind, evaluate(sql.left, properties), evaluate(sql.right, properties));
  }
}

/** A bare property is text, which is never true. */
function truthOf(sql: Sql, properties: Properties): boolean | null {
  const value = evaluate(sql, properties);
  return value === null ? null : value === true;
}

/** Three-valued AND (`decisive` is false) or OR (`decisive` is true). */
function join(decisive: boolean, terms: readonly Sql[], properties: Properties): boolean | null {
  let result: boolean | null = !decisive;
  for (const term of terms) {
    const truth = truthOf(term, properties);
    if (truth === decisive) return decisive;
    if (truth === null) result = null;
  }
  return result;
}

function relate(operator: '=' | keyof typeof ORDERS, a: SqlValue, b: SqlValue): boolean | null {
  if (operator === '=' && b === null) return a === null;
  if (a === null || b === null) return null;
  if (operator === '=') return compare(a, b) === 0;
  const areText = typeof a === 'string' && typeof b === 'string';
  return ORDERS[operator](areText ? compare(toDouble(a), toDouble(b)) : compare(a, b));
}
