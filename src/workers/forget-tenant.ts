import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import type { Home } from '../config/home.js';
import { cacheFolderOf } from '../egress/packages/cache.js';

/** Removes a purged tenant's packages from this machine, and the lines of its logs that name the tenant. */
export async function forgetTenant(home: Home, tenant: string): Promise<void> {
  await rm(cacheFolderOf(home.packages, tenant), { recursive: true, force: true });
  const name = tenant.replaceAll('.', '\\.');
  const mention = new RegExp(`(["=\\s]|://)${name}/|[Tt]enant(":"| )${name}(?![\\w-])`);
  for (const file of readdirSync(home.logs).map((log) => join(home.logs, log))) {
    const lines = readFileSync(file, 'utf8').split('\n');
    // The file is rewritten in place, because a running process holds it open for appending.
    if (lines.some((line) => mention.test(line)))
      writeFileSync(file, lines.filter((line) => !mention.test(line)).join('\n'));
  }
}
