import { backUp, restore as restoreHome } from '../../workers/embedded/backup.js';
import { locateHome } from '../../workers/home.js';
import { printLines } from '../print.js';

export async function backup(folder: string): Promise<undefined> {
  const { hasArtifacts } = await backUp(locateHome(), folder);
  await printLines([
    `Backed up to ${folder}. It holds this installation's keys, so keep it private.`,
    ...(hasArtifacts ? [] : ['The artifacts are in S3, and were not copied.']),
  ]);
}

export async function restore(folder: string, options: { force?: boolean }): Promise<undefined> {
  const { createdAt, unknown, environmentsLost, replaced } = await restoreHome(locateHome(), folder, options);
  await printLines([
    `Restored the backup of ${createdAt}. Start it with \`writ up\`.`,
    'Earlier tickets and approvals no longer hold. What ran after the backup is not known, and would run again under a new ticket.',
    ...(unknown.length > 0 ? [`In flight then, and now unknown: ${unknown.join(', ')}`] : []),
    ...(environmentsLost.length > 0
      ? [`Environments that have only their last snapshot, if any: ${environmentsLost.join(', ')}`]
      : []),
    ...(replaced ? [`What the home held is in ${replaced}.`] : []),
  ]);
}
