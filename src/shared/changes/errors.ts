import { WritError } from '../errors.js';

export const changesUnavailable = (message: string): WritError =>
  new WritError('changes_unavailable', message);

/** `name` is such as "Environment dev". */
export const notTracked = (name: string): WritError =>
  changesUnavailable(
    `${name} does not track its changes. Start from a folder with --from, or set workspace.trackChanges.`,
  );

export const unreadable = (problem: string): WritError =>
  changesUnavailable(
    `The changes could not be read: ${problem}. Fix that and try again, or copy files out with --collect or \`writ env cp\`.`,
  );
