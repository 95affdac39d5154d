/**
 * A set whose members are added and deleted thousands of times a second. A `Set` keeps its old hash tables until a full
 * garbage collection, and they keep deleted members and their messages in memory.
 */
export class Roster<T extends { slot: number }> {
  readonly #members: T[] = [];

  get size(): number {
    return this.#members.length;
  }

  /** `member.slot` is set by the roster, and is -1 once the member has been deleted. */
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
