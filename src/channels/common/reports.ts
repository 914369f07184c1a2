import { createWriteStream } from 'node:fs';
import { posix } from 'node:path';
import { pipeline } from 'node:stream/promises';
import type { Outcome } from '../../shared/outcome.js';
import { TrackedSecrets } from '../../shared/secrets/known-secrets.js';
import { MaskingStream } from '../../shared/secrets/masking-stream.js';
import { shorten } from '../../shared/text.js';
import type { ChannelContext } from '../channel.js';

type Content = Iterable<Buffer | string> | AsyncIterable<Buffer>;
type Report = { path: string; uri?: string; withheld?: true };

/** The files that an action makes beside its result. They wait in the spool, so a store that is down loses none. */
export class Reports {
  readonly kept: NonNullable<Outcome['reports']> = [];

  constructor(private readonly context: ChannelContext) {}

  /** A page may have chosen both name and content, so secrets are masked in each. A probe's files are not kept. */
  add(name: string, content: Content): Promise<Report | undefined> {
    return this.#add(name, content, false);
  }

  /** For a file that masking would corrupt. If it holds a secret, it is not kept. */
  addExact(name: string, content: Content): Promise<Report | undefined> {
    return this.#add(name, content, true);
  }

  async #add(name: string, content: Content, isExact: boolean): Promise<Report | undefined> {
    const { attempt, output, known, spoolFile } = this.context;
    if (!output) return undefined;
    const plain = shorten(known.maskText(name).replace(/[/\\\p{Cc}]|^\.+$/gu, '_'), 200) || 'file';
    const { name: stem, ext } = posix.parse(plain);
    let path = plain;
    for (let count = 2; this.kept.some((one) => one.path === path); count++)
      path = `${stem} (${count})${ext}`;
    const spooled = `${attempt}/report-${this.kept.length}`;
    const file = await spoolFile(spooled);
    const tracked = isExact ? new TrackedSecrets(known) : known;
    await pipeline(
      content,
      new MaskingStream(tracked, { isLive: false }),
      createWriteStream(file, { mode: 0o600, flush: true }),
    );
    if (isExact && tracked.hasMasked) return { path, withheld: true };
    this.kept.push({ path, spooled });
    return { path, uri: output.reportUri(path) };
  }
}

export const screenshotFile = (given: string | true, number: number): string =>
  `${given === true ? `step-${number}` : given.replace(/\.png$/, '')}.png`;
