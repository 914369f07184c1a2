/**
 * Yields the chunks, and throws `stalled()` if the next chunk takes longer than `idleMs` to arrive. Time that
 * the consumer spends between chunks does not count.
 */
export async function* withIdleTimeout<Chunk>(
  source: AsyncIterable<Chunk> | Iterable<Chunk>,
  idleMs: number,
  stalled: () => Error,
): AsyncGenerator<Chunk> {
  const chunks = (async function* () {
    yield* source;
  })();
  try {
    for (;;) {
      let timer: NodeJS.Timeout | undefined;
      const next = await new Promise<IteratorResult<Chunk>>((resolve, reject) => {
        // Reject in `setImmediate`, after pending I/O has been read. If this process was frozen, the timer
        // fires first, even though bytes arrived in the meantime.
        timer = setTimeout(() => setImmediate(() => reject(stalled())), idleMs);
        chunks.next().then(resolve, reject);
      }).finally(() => clearTimeout(timer));
      if (next.done) return;
      yield next.value;
    }
  } finally {
    // Not awaited: a source that has stalled ends only when its connection is closed.
    chunks.return(undefined).catch(() => {});
  }
}
