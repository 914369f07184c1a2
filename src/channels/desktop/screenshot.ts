import { promisify } from 'node:util';
import { gunzip } from 'node:zlib';
import { PNG } from 'pngjs';
import { SCREEN } from '../../environments/display.js';

const { width, height } = SCREEN;
const PIXEL_BYTES = 4 * width * height;
/** An upper bound for the header and colour table that precede the pixels. */
const MAX_HEADER_BYTES = 65_536;
export const MAX_DUMP_BYTES = PIXEL_BYTES + MAX_HEADER_BYTES;

/**
 * Converts Xvfb's screen dump to PNG. The dump is an XWD file that ends with the pixels: blue, green, red,
 * padding.
 */
export async function pngOf(gzippedDump: Buffer): Promise<Buffer> {
  const dump = await promisify(gunzip)(gzippedDump, { maxOutputLength: MAX_DUMP_BYTES });
  const pixels = dump.subarray(-PIXEL_BYTES);
  const image = new PNG({ width, height });
  for (let at = 0; at < PIXEL_BYTES; at += 4)
    image.data.writeUInt32BE(((pixels.readUInt32LE(at) << 8) | 0xff) >>> 0, at);
  return PNG.sync.write(image, { filterType: 0, deflateLevel: 3, deflateStrategy: 0 });
}
