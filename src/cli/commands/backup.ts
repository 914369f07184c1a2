import { locateHome } from '../../config/home.js';
import { backUp } from '../../local/backup.js';
import { fenceInPlace, restore as restoreHome } from '../../local/restore.js';
import { printLines } from '../print.js';
import { usageError } from '../usage-error.js';

export async function backup(folder: string): Promise<void> {
  const { hasArtifacts } = await backUp(locateHome(), folder);
  await printLines([
    `Backed up to ${folder}. It holds this installation's keys, so keep it private.`,
    ...(hasArtifacts ? [] : ['The artifacts are in S3, and were not copied.']),
  ]);
}

export async function restore(
  folder: string | undefined,
  options: { force?: boolean; ledgerOnly?: boolean },
): Promise<void> {
  if ((folder === undefined) !== Boolean(options.ledgerOnly))
    throw usageError("Give a backup's folder, or --ledger-only");
  if (folder === undefined) return printLines(describe(await fenceInPlace(locateHome())));
  const { createdAt, replaced, ...report } = await restoreHome(locateHome(), folder, options);
  await printLines([
    `Restored the backup of ${createdAt}. Start it with \`writ up\`.`,
    ...describe(report),
    ...(replaced
      ? [`What the home held is in ${replaced}. No purge reaches it, so delete it once you are sure.`]
      : []),
  ]);
}

function describe({
  unknown,
  environmentsLost,
  purgedTenants,
}: Awaited<ReturnType<typeof fenceInPlace>>): string[] {
  return [
    'Earlier tickets and approvals no longer hold. What ran after the backup is not known, and would run again under a new ticket.',
    purgedTenants
      ? 'Tokens and profiles that were revoked after the backup stay revoked.'
      : "Writ could not read this installation's ledger from before the restore. So tokens and profiles that were revoked after the backup, and tenants that were purged, are back. Revoke and purge them again.",
    ...(purgedTenants?.length
      ? [
          `Purged after the backup, and now back without their tokens: ${purgedTenants.join(', ')}. Purge them again.`,
        ]
      : []),
    ...(unknown.length > 0 ? [`In flight then, and now unknown: ${unknown.join(', ')}`] : []),
    ...(environmentsLost.length > 0
      ? [`Environments that have only their last snapshot, if any: ${environmentsLost.join(', ')}`]
      : []),
  ];
}
