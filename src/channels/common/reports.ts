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

/**
 * Files that an action produces besides its result, such as screenshots. They go to the spool first, so an
 * outage of the artifact store loses none.
 */
export class Reports {
  readonly kept: NonNullable<Outcome['reports']> = [];

  constructor(private readonly context: ChannelContext) {}

  /**
   * Masks secrets in both name and content, because a web page may have chosen either. Does nothing for a
   * probe.
   */
  add(name: string, content: Content): Promise<Report | undefined> {
    return this.#add(name, content, false);
  }

  /** Adds a file that masking would corrupt. A file that contains a secret is withheld instead. */
  addExact(name: string, content: Content): Promise<Report | undefined> {
    return this.#add(name, content, true);
  }

  async #add(name: string, content: Content, isExact: boolean): Promise<Report | undefined> {
    const { attempt, output, known, spoolFile } = this.context;
    if (!output) return undefined;
    const plain = shorten(known.maskText(name).replace(/[/\\\p{Cc}]|^\.+$/gu, '_'), 200) || 'file';
    const { name: stem, ext } = posix.parse(plain);
    let path = plain;
    for (let count = 2; this.kept.some((report) => report.path === path); count++)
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

/** The file name for a screenshot step: the given name, or `step-N.png` for `screenshot: true`. */
export const screenshotFile = (given: string | true, number: number): string =>
  `${given === true ? `step-${number}` : given.replace(/\.png$/, '')}.png`;
