import { existsSync, readFileSync, realpathSync } from 'node:fs';
import { dirname, join, relative, resolve } from 'node:path';
import type { Entry } from './entries.js';
import { credentialFiles, readSettings, type Setting, safeConfig } from './git-config.js';
import { gitDirectoryEntries } from './git-directory.js';

/** The parts of a git directory that all its worktrees share. */
const SHARED =
  /^(objects|refs(?!\/(bisect|worktree|rewritten))|logs\/refs|info(?!\/sparse-checkout)|lfs|annex|rr-cache|packed-refs|shallow)(\/|$)/;
/** Left out of the copy: the settings are merged into one file, and a submodule gets a `.git` of its own. */
const REPLACED = /^(config(\.worktree)?|modules(\/.*)?)$/s;
/** Settings that tie a git directory to where it is. */
const PLACE_SETTINGS = ['core.worktree', 'core.bare', 'extensions.worktreeconfig'];

/** Where the `.git` file of a linked worktree or a submodule leads. */
export interface GitLink {
  /** The worktree's own git directory. */
  own: string;
  /** The git directory with the objects and branches. For a submodule, that is `own`. */
  common: string;
}

function pathIn(file: string, prefix = ''): string | undefined {
  const text = existsSync(file) ? readFileSync(file, 'utf8') : undefined;
  if (!text?.startsWith(prefix)) return undefined;
  const path = resolve(dirname(file), text.slice(prefix.length).replace(/[\r\n]+$/, ''));
  return existsSync(path) ? realpathSync(path) : undefined;
}

/**
 * Follows a `.git` file. Returns undefined unless the git directory points back at the file's folder: otherwise a
 * downloaded folder could name any repository on this machine, and have it copied.
 */
export function followGitFile(file: string): GitLink | undefined {
  const own = pathIn(file, 'gitdir: ');
  if (!own) return undefined;
  const common = pathIn(join(own, 'commondir'));
  if (common) {
    const isRegistered = dirname(own) === join(common, 'worktrees') && pathIn(join(own, 'gitdir')) === file;
    return isRegistered ? { own, common } : undefined;
  }
  const place = settingsOf({ own, common: own }).findLast(
    ({ section, name }) => section === 'core' && name === 'worktree',
  );
  return place && resolve(own, place.value) === dirname(file) ? { own, common: own } : undefined;
}

const configFilesOf = ({ own, common }: GitLink): string[] =>
  [join(common, 'config'), join(own, 'config.worktree')].filter(existsSync);

const settingsOf = (link: GitLink): Setting[] => configFilesOf(link).flatMap(readSettings);

/** Lists an ordinary `.git` folder that stands in for a `.git` file. */
export function* inlinedGitDirectory(
  file: string,
  link: GitLink,
  secretFiles: Set<string>,
): Generator<Entry> {
  const { own, common } = link;
  function* partsOf(folder: string, isWanted: (name: string) => boolean): Generator<Entry> {
    for (const entry of gitDirectoryEntries(folder, new Set())) {
      const name = relative(folder, entry.path);
      if (isWanted(name) && !REPLACED.test(name))
        yield { ...entry, path: join(file, name), source: entry.path };
    }
  }
  yield { path: file, source: own };
  yield* partsOf(own, () => true);
  if (common !== own) yield* partsOf(common, (name) => SHARED.test(name));

  for (const config of configFilesOf(link))
    for (const secret of credentialFiles(readSettings(config), config, dirname(file)))
      secretFiles.add(secret);
  const settings = settingsOf(link).filter(
    ({ section, name }) => !PLACE_SETTINGS.includes(`${section}.${name}`),
  );
  yield {
    path: join(file, 'config'),
    source: join(common, 'config'),
    content: Buffer.from(safeConfig(settings)),
  };
}
