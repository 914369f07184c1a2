/**
 * Passes the chunks on, and throws if a chunk takes longer than `idleMs` to arrive. The reader's own time
 * does not count.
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
        // After a freeze of this process, timers fire before the bytes that came meanwhile are read.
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
