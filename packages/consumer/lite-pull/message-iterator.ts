import type { MessageExt } from '../../protocol/message-ext';
import type { PollService } from './poll-service';

const DONE: IteratorReturnResult<undefined> = { done: true, value: undefined };

/** Takes one message per step, and finishes none: whoever asks for the next one may be reading ahead. */
export function iterate(service: PollService): AsyncIterableIterator<MessageExt, undefined> {
  // Not a generator: that costs more promises per message, and cannot be ended while it waits.
  const ended = new AbortController();
  let open = true;
  service.loopBegan();
  const later = async (): Promise<IteratorResult<MessageExt, undefined>> => {
    const value = await service.takeLater(ended.signal);
    if (value) return { done: false, value };
    // Readable.from calls return() even now, while its sink still has messages to acknowledge.
    open = false;
    return DONE;
  };
  return {
    next() {
      if (!open) return Promise.resolve(DONE);
      const value = service.takeNow();
      return value ? Promise.resolve({ done: false, value }) : later();
    },
    return() {
      if (open) service.loopLeft();
      open = false;
      ended.abort();
      return Promise.resolve(DONE);
    },
    [Symbol.asyncIterator]() {
      return this;
    },
  };
}
