import pLimit from 'p-limit';

const MAX_IN_FLIGHT = 64;

/** Makes a request for each item, a bounded number at a time. It rejects with the first failure, once all have ended. */
export async function fanOut<T, R>(
  items: Iterable<T>,
  request: (item: T) => Promise<R>,
  maxInFlight = MAX_IN_FLIGHT,
): Promise<R[]> {
  const limit = pLimit(maxInFlight);
  let failure: { error: unknown } | undefined;
  const results = await Promise.allSettled(
    [...items].map((item) =>
      limit(async () => {
        // After a failure the rest would most likely wait out the same timeout, batch after batch.
        if (failure) throw failure.error;
        try {
          return await request(item);
        } catch (error) {
          throw (failure ??= { error }).error;
        }
      }),
    ),
  );
  if (failure) throw failure.error;
  return results.map((result) => (result as PromiseFulfilledResult<R>).value);
}
