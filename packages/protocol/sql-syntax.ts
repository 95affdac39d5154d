import { quote } from '../remoting/errors';

const TOKEN =
  /[ \t\n\r\f]+|--[^\r\n]*[\r\n]|\/\*[^]*?\*\/|((?:'[^']*')+|(?:\d+\.\d*|\.\d+|\d+(?=e))(?:e[+-]?\d+)?|\d+l?|[\w$]+|<>|[<>]=?|(?:--|\/\*)[^]*|[^])/gi;

/** One letter for each kind of token, so that the grammar below can be written as patterns. */
const LETTERS: readonly (readonly [RegExp, string])[] = [
  [/^'[^]*'$/, 's'],
  [/^(?:0$|[1-9]|\.\d|\d+[.e])/i, 'n'],
  [/^(?:TRUE|FALSE)$/i, 'b'],
  [/^NULL$/i, '0'],
  [/^NOT$/i, '!'],
  [/^AND$/i, '&'],
  [/^OR$/i, '|'],
  [/^IS$/i, 'I'],
  [/^IN$/i, 'E'],
  [/^BETWEEN$/i, 'B'],
  [/^(?:CONTAINS|STARTSWITH|ENDSWITH)$/i, 'T'],
  [/^[a-z_$]/i, 'p'],
  [/^(?:=|<>)$/, '='],
  [/^[<>]/, '<'],
  [/^[+-]$/, '-'],
];
const NUMERIC = '(?:p|-?n)';
const TEST = new RegExp(
  [
    `${NUMERIC}(?:[<=]${NUMERIC}|!?B${NUMERIC}&${NUMERIC})`,
    'p=[sb]|s=[ps]|b=p',
    'p(?:I!?0|!?E\\(s(?:,s)*\\)|!?Ts)',
    'b',
  ].join('|'),
  'y',
);
const OPENING = /(?:!*\()*/y;
const CLOSING = /\)*/y;
const MAX_DEPTH = 50;
const FORMS =
  `Write tests such as a > 5, a <> 'text', a BETWEEN 1 AND 5, a IN ('x', 'y') or a IS NULL, ` +
  'joined by AND, OR and NOT (...). There is no LIKE, != or arithmetic, and only numbers can be ordered.';

/**
 * Says why an SQL92 selector would not do what it reads as, or gives undefined.
 *
 * Servers cannot be left to judge. The proxy accepts any text, and what a broker then cannot compile matches every
 * message. A broker drops whatever follows a complete condition, so `a LIKE 'x%'` passes and skips every message.
 */
export function sqlProblem(selector: string): string | undefined {
  const found = [...selector.matchAll(TOKEN)].filter((match) => match[1] !== undefined);
  const tokens = found.map(([token]) => token);
  const shape = tokens.map(letterOf).join('');
  let at = 0;
  const take = (pattern: RegExp): string => {
    pattern.lastIndex = at;
    const text = pattern.exec(shape)?.[0] ?? '';
    at += text.length;
    return text;
  };
  const stuck = (): string => {
    const rest = selector.slice(found[at]?.index ?? selector.length);
    return `${rest === '' ? 'It ends too early' : `It cannot be read from ${quote(rest, 40)} on`}. ${FORMS}`;
  };
  for (let depth = 0; ; at++) {
    const opening = take(OPENING);
    depth += opening.replaceAll('!', '').length;
    if (depth > MAX_DEPTH || opening.length > 2 * MAX_DEPTH) return `It is nested more than ${MAX_DEPTH} deep.`;
    const test = take(TEST);
    if (test === '') return stuck();
    const problem = numberProblem(test, tokens.slice(at - test.length, at));
    if (problem) return problem;
    depth -= take(CLOSING).length;
    if (depth < 0 || (depth > 0 && at === shape.length)) return 'Its brackets do not match.';
    if (at === shape.length) return undefined;
    if (shape[at] !== '&' && shape[at] !== '|') return stuck();
  }
}

function letterOf(token: string): string {
  return LETTERS.find(([pattern]) => pattern.test(token))?.[1] ?? (/^[(),]$/.test(token) ? token : '?');
}

/** The numbers that a broker's compiler refuses. */
function numberProblem(test: string, tokens: readonly string[]): string | undefined {
  const values: (bigint | number)[] = [];
  for (const [index, token] of tokens.entries()) {
    if (test[index] !== 'n') continue;
    const digits = /^(\d{1,30})l?$/i.exec(token)?.[1];
    const value = digits === undefined ? Number(token) : BigInt(digits);
    if (value === 0) return `Brokers refuse the number ${token}. Write 0.`;
    const limit = /[.e]/i.test(token) ? Infinity : 2n ** 63n;
    if (!(value < limit)) return `The number ${quote(token, 40)} is out of range.`;
    if (tokens[index - 1] !== '-') values.push(value);
  }
  const [low = 0, high = 0] = values.slice(-2);
  const bothPlain = /[^!]B-?n&-?n$/.test(test) && !tokens.slice(test.indexOf('B')).includes('-');
  return bothPlain && high < low ? 'The bounds of BETWEEN are reversed.' : undefined;
}
