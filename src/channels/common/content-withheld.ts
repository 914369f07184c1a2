import type { Failure } from '../../shared/errors.js';

/**
 * The error for content that holds a secret and may be written back or run, so that masking would corrupt it.
 */
export function contentWithheld(what: string, advice: string): Failure {
  return {
    code: 'content_withheld',
    message: `${what} holds a secret, so it is withheld, and not altered. ${advice}.`,
  };
}
