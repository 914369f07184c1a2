import { hasCode } from '../../../shared/errors.js';
import { type Json, mapStrings } from '../../../shared/json.js';
import { KiB } from '../../../shared/limits.js';
import { parseBody } from '../../../shared/network/parse-body.js';
import type { KnownSecrets } from '../../../shared/secrets/known-secrets.js';
import { offload } from '../../../shared/threads/offload.js';
import type { RemoteContext } from '../../channel.js';

/** Up to this size, lossless parsing takes a few milliseconds and may run on the main thread. */
const SMALL_CHARACTERS = 64 * KiB;

/** Masking is left to the main thread, which has the secrets. */
const NO_SECRETS = { maskText: (part: string): string => part } as KnownSecrets;

/** Returns JSON text, because `JSON.parse` is several times faster than copying objects between threads. */
function exactJsonOf(text: string, type: string | undefined): string {
  return JSON.stringify(parseBody(text, type, { known: NO_SECRETS }));
}

const exactJsonWithinTime = offload(exactJsonOf, {
  moduleUrl: import.meta.url,
  overLimit: { code: 'output_limit', subject: 'Parsing the answer', advice: 'Ask for less.' },
});

/** Like `parseBody`, with the slow part off the main thread. A body that cannot be parsed in time stays text. */
export async function parseLargeBody(
  text: string,
  type: string | undefined,
  context: RemoteContext,
): Promise<Json> {
  if (text.length <= SMALL_CHARACTERS) return parseBody(text, type, context);
  try {
    const json = await exactJsonWithinTime({ owner: `target ${context.destination.name}` }, text, type);
    return mapStrings(JSON.parse(json), (part) => context.known.maskText(part));
  } catch (error) {
    if (hasCode(error, 'output_limit')) return text;
    throw error;
  }
}
