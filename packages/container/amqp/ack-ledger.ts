/** One `basic.ack`. With `multiple`, it covers every earlier tag that is still outstanding. */
export type SendAck = (tag: number, multiple: boolean) => void;

/** Folds one channel's acknowledgements into few frames, none of which covers a delivery that is still open. */
export class AckLedger {
  /** Tags rise, so the first in the set is the lowest. */
  readonly #open = new Set<number>();
  #unsent: number[] = [];

  delivered(tag: number): void {
    this.#open.add(tag);
  }

  acknowledged(tag: number): void {
    this.#open.delete(tag);
    this.#unsent.push(tag);
  }

  /** Call it only once the `basic.reject` has been sent: a later `multiple` may pass this tag. */
  refused(tag: number): void {
    this.#open.delete(tag);
  }

  flush(send: SendAck): void {
    const [lowestOpen = Infinity] = this.#open;
    let covered = 0;
    for (const tag of this.#unsent) {
      if (tag > lowestOpen) send(tag, false);
      else if (tag > covered) covered = tag;
    }
    if (covered > 0) send(covered, true);
    this.#unsent = [];
  }
}
