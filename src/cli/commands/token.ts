import { existsSync } from 'node:fs';
import { installationOf, locateHome } from '../../config/home.js';
import { WritError } from '../../shared/errors.js';
import type { Role } from '../../shared/record.js';
import { type CommonOptions, connect } from '../connect.js';
import { printLines, printList } from '../print.js';

export async function create(options: CommonOptions & { role: Role; name?: string }): Promise<void> {
  const client = await connect(options, { startIfDown: true });
  await printLines([await client.createToken(options.role, options.name)]);
}

export async function ls(options: CommonOptions): Promise<void> {
  await printList(await (await connect(options)).admin.listTokens(), options, {
    TOKEN: (one) => one.tokenId,
    ROLE: (one) => one.role,
    NAME: (one) => one.name,
    CREATED: (one) => one.createdAt,
  });
}

export async function revoke(id: string, options: CommonOptions): Promise<void> {
  await (await connect(options)).admin.revokeToken(id);
  await printLines([`Revoked token ${id}.`], 'stderr');
}

export async function owner(): Promise<void> {
  const home = locateHome();
  if (!existsSync(home.ticketKey))
    throw new WritError(
      'not_found',
      `No gateway has run in ${home.root}. Set WRIT_HOME to a gateway's home folder, or run \`writ up\` first.`,
    );
  await printLines([installationOf(home).ownerToken]);
}
