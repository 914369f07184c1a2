import type { Role } from '../../shared/record.js';
import { type CommonOptions, connect } from '../connect.js';
import { printLines } from '../print.js';

export async function create(options: CommonOptions & { role: Role }): Promise<undefined> {
  const client = await connect(options, { startIfDown: true });
  await printLines([await client.createToken(options.role)]);
}
