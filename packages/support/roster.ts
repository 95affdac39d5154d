/**
 * A set of things that come and go by the thousand. A `Set` would not do: its outgrown tables linger until a full
 * collection, and keep past members, and the messages that they hold, from being collected young.
 */
export class Roster<T extends { slot: number }> {
  readonly #members: T[] = [];

  get size(): number {
    return this.#members.length;
  }

  /** `member.slot` is the roster's to set, and is -1 once the member has been deleted. */
  add(member: T): void {
    member.slot = this.#members.push(member) - 1;
  }

  delete(member: T): void {
    const last = this.#members.pop() as T;
    if (last !== member) this.#members[(last.slot = member.slot)] = last;
    member.slot = -1;
  }

  /** A copy, so members may be deleted while it is walked. */
  list(): T[] {
    return [...this.#members];
  }
}
