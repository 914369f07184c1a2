import { RAW, type RawName } from '../../sandboxes/transfer.js';
import type { GitObject } from '../../shared/changes/change-set.js';
import { WritError } from '../../shared/errors.js';
import { limits, MiB } from '../../shared/limits.js';
import { formatBytes } from '../../shared/text.js';
import { ScriptFailed, type ToolShell } from './tool-shell.js';

// A workload controls the workspace's .git, so git reads it only inside the sandbox. There too it runs only
// commands that start no hook or filter, with no transport, and with bounded time and memory.

const GIT = `GIT_CONFIG_NOSYSTEM=1 GIT_CONFIG_GLOBAL=/dev/null GIT_ALLOW_PROTOCOL=none GIT_NO_REPLACE_OBJECTS=1 \
timeout -s KILL 30 git --git-dir=.git -c core.fsmonitor=false -c core.packedGitLimit=256m`;
/** Where an image has its git. Its own PATH is not used, since that may name a folder which workloads write to. */
const SYSTEM_PATH = '/usr/local/bin:/usr/bin:/bin';
const OUTPUT_BYTES = 64 * MiB;
const OBJECT_ID = /^[0-9a-f]{40}([0-9a-f]{24})?$/;

/** Returns undefined if git fails, or if the sandbox has no git or no repository. */
async function tryGit(
  shell: ToolShell,
  script: string,
  maxBytes = OUTPUT_BYTES,
): Promise<Buffer | undefined> {
  try {
    return await shell.bytes(
      `[ -e .git ] && (ulimit -d 1048576; PATH=$PATH:${SYSTEM_PATH}; ${script}) 2>/dev/null`,
      maxBytes,
    );
  } catch (error) {
    if (error instanceof ScriptFailed) return undefined;
    throw error;
  }
}

const idsIn = (output?: Buffer): string[] =>
  String(output ?? '')
    .split('\n')
    .filter((line) => OBJECT_ID.test(line));

const hasRepository = async (shell: ToolShell): Promise<boolean> =>
  (await tryGit(shell, 'true')) !== undefined;

export interface Repository {
  /** The files that git tracks. Undefined if there is a repository, but git cannot tell. */
  tracked?: RawName[];
  /** The commits that HEAD and the refs point to. */
  tips: string[];
}

export async function readRepository(shell: ToolShell): Promise<Repository> {
  if (!(await hasRepository(shell))) return { tracked: [], tips: [] };
  return shell.withoutRoot(async (unprivileged) => ({
    tracked: (await tryGit(unprivileged, `${GIT} ls-files -z --recurse-submodules`))
      ?.toString(RAW)
      .split('\0'),
    tips: idsIn(await tryGit(unprivileged, `${GIT} rev-list --no-walk --all`)),
  }));
}

type RawObject = Pick<GitObject, 'id' | 'type'> & { path: string; content: Buffer };
type NewObjects = { head: string; objects: RawObject[] };

/**
 * Reads the objects that HEAD reaches and `tips` do not. They are uncompressed, so that they can be scanned for
 * secrets. Returns undefined if there is no new commit.
 */
export async function newObjects(shell: ToolShell, tips: string[]): Promise<NewObjects | undefined> {
  if (!(await hasRepository(shell))) return undefined;
  return shell.withoutRoot((unprivileged) => readObjects(unprivileged, tips));
}

async function readObjects(shell: ToolShell, tips: string[]): Promise<NewObjects | undefined> {
  const [head] = idsIn(await tryGit(shell, `${GIT} rev-parse --verify --quiet HEAD`));
  if (!head || tips.includes(head)) return undefined;
  const script = `printf '%s\\n' ${[head, ...tips.map((tip) => `'^${tip}'`)].join(' ')} |
    { ${GIT} rev-list --ignore-missing --objects --topo-order --reverse --stdin || echo failed; } |
    ${GIT} cat-file --batch='%(objectname) %(objecttype) %(objectsize) %(rest)' | head -c ${limits.commitBytes + 1}`;
  const output = await tryGit(shell, script, 2 * limits.commitBytes);
  const unreadable = new WritError('artifact_limit', "git cannot read the sandbox's repository");
  const tooLarge = new WritError(
    'artifact_limit',
    `they hold more than ${formatBytes(limits.commitBytes)} or ${limits.changedFiles} objects`,
  );
  if (!output) throw unreadable;
  if (output.length > limits.commitBytes) throw tooLarge;

  const objects: RawObject[] = [];
  for (let at = 0; at < output.length; ) {
    const start = output.indexOf('\n', at) + 1;
    const header = /^([0-9a-f]+) (commit|tree|blob) (\d+) (.*)\n$/s.exec(output.toString('utf8', at, start));
    if (!header) throw unreadable;
    const [id, type, size, path] = header.slice(1) as [string, GitObject['type'], string, string];
    if (
      objects.push({ id, type, path, content: output.subarray(start, start + Number(size)) }) >
      limits.changedFiles
    )
      throw tooLarge;
    at = start + Number(size) + 1;
  }
  return objects.length > 0 ? { head, objects } : undefined;
}
