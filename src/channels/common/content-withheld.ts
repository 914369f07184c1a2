import type { Failure } from '../../shared/errors.js';

/**
 * The error for a file that is withheld because it contains a secret. Masking would corrupt the file, and the
 * caller might then write it back or run it.
 */
export function contentWithheld(what: string, advice: string): Failure {
  return {
    code: 'content_withheld',
    message: `${what} holds a secret, so it is withheld, and not altered. ${advice}.`,
  };
}
