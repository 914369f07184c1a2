import { WritError } from '../shared/errors.js';

export function usageError(why: string): WritError {
  return new WritError('invalid_request', `${why}. Add --help for usage.`);
}
