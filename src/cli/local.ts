import { Writ, type WritOptions } from '../client/writ.js';
import { connect as connectClient } from './connect.js';

/**
 * Connects as the `writ` command does: to WRIT_URL if that is set, or else to the local stack, which is
 * started if needed.
 */
export async function connect(options: Omit<WritOptions, 'url' | 'token'> = {}): Promise<Writ> {
  const { connection } = await connectClient(options, { startIfDown: true });
  return new Writ({ ...connection, ...options });
}
