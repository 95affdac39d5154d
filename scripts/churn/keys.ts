/** In the mode `by-key`, every other message of a queue has this key. Three more keys share the rest. */
export const HOT_KEY = 0;
/** The hot key's work takes longer, so that other keys are often ahead of it when a queue is handed on. */
export const HOT_WORK_MS = 25;

export const orderingKeyAt = (offset: number): number => (offset % 2 === 0 ? HOT_KEY : offset % 6);

/** The offset of the next message with the same key. */
export const nextOfKey = (offset: number): number => offset + (orderingKeyAt(offset) === HOT_KEY ? 2 : 6);
