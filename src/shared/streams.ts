/** Passes the chunks on, and throws instead of passing the chunk that would exceed `maxBytes`. */
export async function* upTo<Chunk extends Uint8Array>(
  source: AsyncIterable<Chunk> | Iterable<Chunk>,
  maxBytes: number,
  tooLarge: () => Error,
): AsyncGenerator<Chunk> {
  let bytes = 0;
  for await (const chunk of source) {
    bytes += chunk.length;
    if (bytes > maxBytes) throw tooLarge();
    yield chunk;
  }
}
