import { Writ, type WritOptions } from '../client/writ.js';
import { connect as connectClient } from './connect.js';

/** As the `writ` command connects: to WRIT_URL if that is set, else to the local stack, which it starts if need be. */
export async function connect(options: Omit<WritOptions, 'url' | 'token'> = {}): Promise<Writ> {
  const { connection } = await connectClient(options, { startIfDown: true });
  return new Writ({ ...connection, ...options });
}
