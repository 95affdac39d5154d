import { InvalidArgumentError, quote } from '../support/errors';
import { refuse } from '../support/options';
import type { SubscriptionData } from './bodies';

/** Java's `String.hashCode`, by which brokers compare tags. */
export function javaHash(text: string): number {
  let hash = 0;
  for (let i = 0; i < text.length; i++) hash = (Math.imul(hash, 31) + text.charCodeAt(i)) | 0;
  return hash;
}

/** Java's `String.trim`, which unlike ours keeps Unicode spaces. Tags must hash as the broker hashes them. */
function javaTrim(text: string): string {
  let [start, end] = [0, text.length];
  while (start < end && text.charCodeAt(start) <= 0x20) start++;
  while (end > start && text.charCodeAt(end - 1) <= 0x20) end--;
  return text.slice(start, end);
}

/** The distinct tags of `a || b`. None for `*` and for blank text, which match every message. */
export function splitTags(expression: string): string[] {
  if (javaTrim(expression) === '*') return [];
  return [...new Set(expression.split('||').map(javaTrim))].filter((tag) => tag !== '');
}

/** Which messages of a topic a consumer wants. */
export class MessageSelector {
  /** The kind of expression. */
  readonly type: 'TAG' | 'SQL92';
  /** The expression as it is sent to the broker. */
  readonly expression: string;
  /** The tags that match; empty when any tag does. */
  readonly tags: readonly string[];

  private constructor(type: 'TAG' | 'SQL92', expression: string, tags: readonly string[]) {
    this.type = type;
    this.expression = expression;
    this.tags = tags;
  }

  /** Messages with any of these tags: `'paid || refunded'`, `['paid', 'refunded']`, or `'*'` for all. Case matters. */
  static byTag(tags: string | readonly string[]): MessageSelector {
    const isList = Array.isArray(tags) && tags.length > 0 && tags.every((tag) => typeof tag === 'string');
    const expression = isList ? tags.join(' || ') : tags;
    if (typeof expression !== 'string') refuse('A selector', `tags such as 'a || b', '*' or a MessageSelector`, tags);
    const list = splitTags(expression);
    const problem = (advice: string): InvalidArgumentError =>
      new InvalidArgumentError(`The tag selector ${quote(expression)} ${advice}`);
    const blank = expression.includes('||') || (isList && javaTrim(expression) === '');
    if (list.length === 0 && blank) throw problem(`names no tag. Write '*' for all messages.`);
    if (list.includes('*')) throw problem(`mixes * with tags. Write '*' alone for all messages.`);
    // A filter that matches nothing skips every message for good, so a likely mistake is refused. A list is explicit.
    if (!isList && list.some((tag) => /[,;，；|]|&&|\s(or|and)\s|[=<>]/i.test(tag))) {
      throw problem(
        `is ambiguous. Separate tags with ||, as in 'a || b', or use MessageSelector.bySql() for a condition. ` +
          `If a tag really contains such signs, pass a list: MessageSelector.byTag(['a,b']).`,
      );
    }
    return new MessageSelector('TAG', list.join(' || ') || '*', list);
  }

  /** Messages whose properties satisfy an SQL92 condition. The broker needs `enablePropertyFilter=true`. */
  static bySql(condition: string): MessageSelector {
    if (typeof condition !== 'string' || condition.trim() === '') {
      refuse('An SQL92 selector', `a condition such as 'amount > 5'`, condition);
    }
    return new MessageSelector('SQL92', condition.trim(), []);
  }
}

/** What `subscribe` takes as a selector. */
export type SelectorInput = string | readonly string[] | MessageSelector;

export function toSelector(input: SelectorInput = '*'): MessageSelector {
  return input instanceof MessageSelector ? input : MessageSelector.byTag(input);
}

export function toSubscriptionData(topic: string, selector: MessageSelector, subVersion: number): SubscriptionData {
  return {
    topic,
    subString: selector.expression,
    tagsSet: [...selector.tags],
    codeSet: selector.tags.map(javaHash),
    subVersion,
    expressionType: selector.type,
    classFilterMode: false,
  };
}
