import { refuse, type Rule } from '../../remoting/options';

/** A copy of an array or Set whose items all pass `rule`. */
export function listOf<T>(rule: Rule<T>): Rule<T[]> {
  return (value, name) =>
    typeof value === 'object' && value !== null && Symbol.iterator in value
      ? Array.from(value as Iterable<unknown>, (item, index) => rule(item, `${name}[${index}]`))
      : refuse(name, 'an array or a Set', value);
}
