/**
 * Shares each call of `read` among all who asked while the previous one ran, so that a burst of connections
 * costs a few reads. A caller never gets the result of a read that began before its call.
 */
export function batched<T>(read: () => Promise<T>): () => Promise<T> {
  let last: Promise<unknown> = Promise.resolve();
  let next: Promise<T> | undefined;
  const begin = (): Promise<T> => {
    next = undefined;
    return read();
  };
  return () => {
    next ??= last.then(begin, begin);
    last = next;
    return next;
  };
}
