import { WritError } from '../shared/errors.js';

export function sandboxLost(id: string): WritError {
  return new WritError(
    'sandbox_lost',
    `Sandbox ${id} is gone from its host, with all that was not yet saved. Check what it had done before you send the work again.`,
  );
}

/** For a sandbox whose own filesystem accepted writes that the host then could not store. */
export function writesLost(id: string): WritError {
  return new WritError(
    'sandbox_lost',
    `The host's disk filled under sandbox ${id}, and some of the sandbox's files were lost or damaged. Free some space, then start from the last snapshot or afresh.`,
  );
}

export const connectionRefused = (port: number): Error =>
  Object.assign(new Error(`Nothing listens on port ${port} of the sandbox`), { code: 'ECONNREFUSED' });
