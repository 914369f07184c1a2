import { createHash } from 'node:crypto';
import { createWriteStream, existsSync, mkdirSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { hashing } from '../../client/adapters/local-folder/hashing.js';
import type { WritClient } from '../../client/client.js';
import type { Artifact } from '../../shared/artifact.js';
import { messageOf, WritError } from '../../shared/errors.js';
import { exportParts } from '../../shared/tenant-data.js';
import { type CommonOptions, connect } from '../connect.js';
import { printLines } from '../print.js';
import { type Progress, withProgress } from '../progress.js';
import { usageError } from '../usage-error.js';

export async function exportTenant(
  given: string | undefined,
  options: CommonOptions & { out?: string },
): Promise<void> {
  const folder = given ?? options.out;
  if (folder === undefined) throw usageError('Give the folder to write into');
  const client = await connect(options, { startIfDown: true });
  const { tenant } = await client.admin.auditHead();
  try {
    if (existsSync(folder) && readdirSync(folder).length > 0) throw new Error('it is not empty');
    mkdirSync(folder, { recursive: true, mode: 0o700 });
    mkdirSync(join(folder, 'artifacts'));
  } catch (cause) {
    throw usageError(`${folder} cannot take the export (${messageOf(cause)}). Give a new folder`);
  }
  const counts = await withProgress((progress) => writeParts(client, folder, progress));
  // Write export.json last, so that an interrupted export can be recognised by its absence.
  writeFileSync(
    join(folder, 'export.json'),
    `${JSON.stringify({ version: 1, tenant, exportedAt: new Date(), counts }, undefined, 2)}\n`,
  );
  const summary = Object.entries(counts).map(([part, count]) => `${part} ${count}`);
  await printLines([`Exported tenant ${tenant} to ${folder}: ${summary.join(', ')}.`]);
}

async function writeParts(
  client: WritClient,
  folder: string,
  progress: Progress,
): Promise<Record<string, number>> {
  const { admin } = client;
  const counts: Record<string, number> = {};
  const writeLines = (part: string, items: AsyncIterable<object>): Promise<void> =>
    pipeline(
      async function* () {
        let count = 0;
        for await (const item of items) {
          progress.show(`Exporting ${part}: ${++count}`);
          if (part === 'artifacts') await download(client, item as Artifact, folder);
          yield `${JSON.stringify(item)}\n`;
        }
        counts[part] = count;
      },
      createWriteStream(join(folder, `${part}.jsonl`)),
    );
  for (const part of exportParts) await writeLines(part, admin.exportPart(part));
  // A log that fails verification gets no checkpoint. Export it anyway, so that it can be examined.
  await admin.checkpoint().catch((error) => printLines([`writ: ${messageOf(error)}`], 'stderr'));
  await writeLines('audit', admin.auditLines());
  writeFileSync(join(folder, 'audit-key.pem'), (await admin.keys()).auditKeys);
  return counts;
}

async function download(client: WritClient, { uri, sha256 }: Artifact, folder: string): Promise<void> {
  if (!/^[0-9a-f]{64}$/.test(sha256))
    throw new WritError('verification_failed', `${uri} has no hash. Check the ledger.`);
  const file = join(folder, 'artifacts', sha256);
  if (existsSync(file)) return;
  const hash = createHash('sha256');
  await pipeline(hashing((await client.download(uri)).content, hash), createWriteStream(file));
  if (hash.digest('hex') !== sha256)
    throw new WritError(
      'verification_failed',
      `The store's bytes of ${uri} are not those that were saved. Restore them, and export again.`,
    );
}
