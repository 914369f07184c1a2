import { Transform } from 'node:stream';

/** The console's session cookie, as console/session.ts writes it. */
const COOKIE = /(?<=writ_console_[0-9a-f]{12}=)[\w-]{1,43}/g;
const COOKIE_LENGTH = 69;

/**
 * Overwrites the value of the console's session cookie in the bytes that go to a forwarded port. Cookies ignore
 * ports, so a browser sends that cookie to a sandbox's server on 127.0.0.1 too. No byte is held back or moved.
 */
export function maskConsoleCookie(): Transform {
  let tail = '';
  return new Transform({
    transform(chunk: Buffer, _encoding, done) {
      const seen = tail + chunk.toString('latin1');
      const masked = seen.replace(COOKIE, (value) => '0'.repeat(value.length));
      const output = masked === seen ? chunk : Buffer.from(masked.slice(tail.length), 'latin1');
      tail = seen.slice(-COOKIE_LENGTH);
      done(null, output);
    },
  });
}
