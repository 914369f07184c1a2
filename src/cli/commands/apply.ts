import type { ChangeSource } from '../../client/changes.js';
import type { WritClient } from '../../client/client.js';
import { countOf } from '../../shared/text.js';
import { type ApplyOptions, type ApplyResult, applyChanges } from '../apply/apply-changes.js';
import { type CommonOptions, connect } from '../connect.js';
import { printJson, printLines } from '../print.js';

type Options = CommonOptions & Omit<ApplyOptions, 'folder'>;

export async function apply(id: string, folder: string | undefined, options: Options): Promise<number> {
  return applyAndReport(await connect(options, { startIfDown: true }), id, folder, options);
}

/** Applies the changes, says on stderr what happened, and returns the exit code. */
export async function applyAndReport(
  client: WritClient,
  source: ChangeSource,
  folder?: string,
  { json, branch, check, exclude }: Options = {},
): Promise<number> {
  const result = await applyChanges(client, source, { folder, branch, check, exclude });
  const id = typeof source === 'string' ? source : Object.values(source).join();
  if (json) await printJson(result);
  else await printLines(describe(result, id, { branch, check }), 'stderr');
  return result.conflicts.length > 0 ? 1 : 0;
}

function describe(result: ApplyResult, id: string, { branch, check }: ApplyOptions): string[] {
  const { folder, files, conflicts, warnings, commits } = result;
  if (branch !== undefined)
    return [
      `writ: branch ${branch} has the sandbox's ${countOf(commits, 'commit')}. Your files are as you left them.`,
    ];
  if (conflicts.length > 0)
    return [
      ...conflicts.map(({ path, why }) => `writ: conflict: ${path} (${why})`),
      `writ: nothing in ${folder} was changed. Read the changes with \`writ diff ${id}\`, or apply the others with \`writ apply ${id} --exclude PATH\`.`,
    ];
  const summary =
    files.length === 0
      ? `nothing to apply to ${folder}`
      : `${check ? 'would change' : 'changed'} ${countOf(files.length, 'file')} in ${folder}`;
  return [
    ...files.map(({ path, change }) => `  ${change.padEnd(8)} ${path}`),
    ...warnings.map((warning) => `writ: warning: ${warning}`),
    `writ: ${summary}`,
    ...(commits > 0
      ? [
          `writ: the sandbox has ${countOf(commits, 'new commit')}. \`writ apply ${id} --branch NAME\` brings that history here.`,
        ]
      : []),
  ];
}
