const BLOCK_BYTES = 512;

/** The size field is octal text, or a big-endian number if its first bit is set. */
function sizeIn(header: Buffer): number {
  if (header.readUInt8(124) & 0x80) return header.readUIntBE(130, 6);
  return Math.max(0, Number.parseInt(header.toString('latin1', 124, 136), 8) || 0);
}

/** Passes on the entries of tar archives without the empty blocks that end each, so that more entries can follow. */
export async function* withoutEndBlocks(archives: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  let rest: Buffer = Buffer.alloc(0);
  let contentBlocks = 0;
  for await (const chunk of archives) {
    const bytes = Buffer.concat([rest, chunk]);
    const kept: Buffer[] = [];
    let at = 0;
    for (; at + BLOCK_BYTES <= bytes.length; at += BLOCK_BYTES) {
      const block = bytes.subarray(at, at + BLOCK_BYTES);
      if (contentBlocks > 0) contentBlocks--;
      else if (block.every((byte) => byte === 0)) continue;
      else contentBlocks = Math.ceil(sizeIn(block) / BLOCK_BYTES);
      kept.push(block);
    }
    rest = bytes.subarray(at);
    yield Buffer.concat(kept);
  }
  if (contentBlocks > 0 || rest.length > 0) throw new Error('The archive is cut short');
}
