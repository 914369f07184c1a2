import { lstat, readFile, realpath } from 'node:fs/promises';
import { relative } from 'node:path';
import { type Entry, type Manifest, permissionsForSandboxEntry } from '@openai/agents/sandbox';
import { formatMode } from '../../../shared/artifact.js';
import { WritError } from '../../../shared/errors.js';
import type { Environment } from '../../environment.js';
import { resultOf } from '../../execute.js';
import type { Writ } from '../../writ.js';
import { packFolder } from '../local-folder/pack-folder.js';

export const ROOT = '/workspace';

export const unsupported = (what: string): WritError =>
  new WritError('feature_unavailable', `Writ's sandbox client does not support ${what}. Leave it out.`);

/** Throws if the Agents SDK's manifest (its description of a workspace) uses a feature that Writ lacks. */
export function assertSupported(manifest: Manifest): void {
  if (manifest.root !== ROOT) throw unsupported(`a root other than ${ROOT}`);
  if (manifest.users.length + manifest.groups.length > 0) throw unsupported('users and groups');
  if (manifest.extraPathGrants.length > 0) throw unsupported('extraPathGrants');
  if (manifest.mountTargets().length > 0) throw unsupported('mounts');
}

const CLONE = `set -e; clone=$(mktemp -d); git -C "$clone" init -q; git -C "$clone" fetch -q --depth 1 -- "$1" "$2"
git -C "$clone" checkout -q FETCH_HEAD; mkdir -p "$4"; cp -a "$clone/$3/." "$4"; rm -rf "$clone"`;

/** Creates one manifest entry in the environment, without its children. */
export async function materialize(
  writ: Writ,
  environment: Environment,
  path: string,
  entry: Entry,
): Promise<void> {
  const mode =
    entry.permissions === undefined
      ? undefined
      : formatMode(permissionsForSandboxEntry(entry.permissions).toMode());
  switch (entry.type) {
    case 'file':
      return environment.files.write(path, entry.content, { mode });
    case 'dir':
      return void resultOf(await environment.run(['mkdir', '-p', '--', path]));
    case 'local_file':
    case 'local_dir':
      if (relative(await realpath('.'), await realpath(entry.src)).split(/[/\\]/)[0] === '..')
        throw unsupported(`a local source outside the working directory (${entry.src})`);
      return copyIn(writ, environment, entry.src, path);
    case 'git_repo': {
      const { repo, host = 'github.com', ref = 'HEAD', subpath = '.' } = entry;
      const url = repo.includes('://') ? repo : `https://${host}/${repo}.git`;
      return void resultOf(await environment.run(['sh', '-c', CLONE, 'sh', url, ref, subpath, path]));
    }
    default:
      throw unsupported(`an entry of the type ${entry.type}`);
  }
}

async function copyIn(writ: Writ, environment: Environment, source: string, path: string): Promise<void> {
  const stats = await lstat(source);
  if (stats.isFile())
    return environment.files.write(path, await readFile(source), {
      mode: stats.mode & 0o100 ? '0755' : '0644',
    });
  if (!stats.isDirectory()) throw unsupported(`a link or a device as a local source (${source})`);
  const uri = await writ.api.upload(packFolder(source));
  resultOf(await environment.execute('files', { op: 'unpack', path, content: { uri } }));
}
