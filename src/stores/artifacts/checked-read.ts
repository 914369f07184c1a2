import { createHash } from 'node:crypto';
import { Transform } from 'node:stream';
import type { Artifact } from '../../shared/artifact.js';
import { WritError } from '../../shared/errors.js';

export const corrupt = ({ uri }: Pick<Artifact, 'uri'>): WritError =>
  new WritError(
    'artifact_corrupt',
    `The artifact store's copy of ${uri} is not what was saved. Copy it back from a backup, or from the old store if the store was changed.`,
  );

/**
 * A stream that passes an artifact's stored bytes through, and fails if their size is wrong. When `offset` is
 * 0 it checks their hash too. The last chunk is held back until then, so that a reader who trusts
 * Content-Length never accepts a bad copy.
 */
export function checkedAgainst({ uri, bytes, sha256 }: Artifact, offset: number): Transform {
  const hash = createHash('sha256');
  let position = offset;
  let held: Buffer | undefined;
  return new Transform({
    transform(chunk: Buffer, _, done) {
      hash.update(chunk);
      position += chunk.length;
      if (position > bytes) return done(corrupt({ uri }));
      const previous = held;
      held = chunk;
      done(null, previous);
    },
    flush(done) {
      const isIntact = position === bytes && (offset > 0 || hash.digest('hex') === sha256);
      return isIntact ? done(null, held) : done(corrupt({ uri }));
    },
  });
}
