import { closeSync, openSync } from 'node:fs';
import { libc } from './libc.js';

const RNDADDENTROPY = 0x40085203;
const RNDRESEEDCRNG = 0x5207;
const CLOCK_REALTIME = 0;

/** Makes the kernel's next random bytes depend on `entropy`. Added entropy alone takes effect only within a minute. */
export function reseed(entropy: Buffer): void {
  const header = Buffer.from(new Int32Array([8 * entropy.length, entropy.length]).buffer);
  const fd = openSync('/dev/urandom', 'w');
  try {
    libc.ioctl(fd, RNDADDENTROPY, Buffer.concat([header, entropy]));
    libc.ioctl(fd, RNDRESEEDCRNG, null);
  } finally {
    closeSync(fd);
  }
}

export function setClock(timeMs: number): void {
  const [seconds, nanoseconds] = [Math.floor(timeMs / 1000), (timeMs % 1000) * 1e6];
  libc.setClock(CLOCK_REALTIME, new BigInt64Array([BigInt(seconds), BigInt(nanoseconds)]));
}

/** Writes the cached changes of the filesystem that has this folder through to its disk. */
export function syncFilesystem(folder: string): void {
  const fd = openSync(folder, 'r');
  try {
    libc.syncFilesystem(fd);
  } finally {
    closeSync(fd);
  }
}
