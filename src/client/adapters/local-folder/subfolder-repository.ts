import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import picomatch from 'picomatch';
import { parentsOf } from '../../../shared/fields.js';
import type { Entry } from './entries.js';
import { git, isIgnored, isInWorkingTree, itemsOf, runGit, tryGit } from './git.js';
import { readSettings, safeConfig } from './git-config.js';

// A subfolder goes in with a repository of its own, whose history has that subfolder alone. Copying the real
// repository would show the sandbox every other folder too.

const MAX_COMMITS = 200;
const RAW = 'latin1';
/** Settings that hold for a part of a repository. Remotes and branches do not: the history differs from theirs. */
const KEPT_SETTINGS =
  /^(user|author|committer)\.|^core\.(filemode|symlinks|autocrlf|eol|whitespace|quotepath)$/;

export interface SubfolderRepository {
  /** The files of the `.git` to add to the copy. */
  entries: Entry[];
  /** For each of its commits, the commit of the real repository that it stands for. */
  sources: Record<string, string>;
}

interface Commit {
  source: string;
  /** The subfolder's tree. Absent if the commit does not have the subfolder. */
  tree?: string;
  author: string;
  committer: string;
  message: string;
}

/** Returns undefined unless the real path `folder` is below the top of a repository that has a commit. */
export function subfolderRepository(folder: string): SubfolderRepository | undefined {
  if (existsSync(join(folder, '.git')) || !isInWorkingTree(folder)) return undefined;
  if (git(folder, 'rev-parse', '--is-inside-work-tree').trim() !== 'true' || isIgnored(folder))
    return undefined;
  if (tryGit(folder, 'rev-parse', '--verify', '--quiet', 'HEAD') === undefined) return undefined;
  const history = historyOf(folder);
  try {
    return build(folder, history);
  } catch {
    // A partial clone lacks the files of older commits.
    return build(folder, history.slice(-1));
  }
}

/** The latest commits that changed the folder, oldest first. The last stands for HEAD. */
function historyOf(folder: string): Commit[] {
  const log = (...args: string[]): Commit[] => {
    const format = '--format=%H%n%an <%ae> %ad%n%cn <%ce> %cd%n%B';
    const options = ['-z', format, '--date=raw', '--first-parent', '--no-show-signature', '--no-follow'];
    return itemsOf(git(folder, 'log', ...options, '--encoding=UTF-8', ...args)).map((item) => {
      const [source = '', author = '', committer = '', ...lines] = item.split('\n');
      return { source, author, committer, message: lines.join('\n') };
    });
  };
  const [head] = log('-1') as [Commit];
  const commits = log(`-${MAX_COMMITS}`, '--', '.').reverse();
  const last = commits.pop() ?? { ...head, message: 'Start\n' };
  commits.push({ ...last, source: head.source });
  const input = commits.map(({ source }) => `${source}:./\n`).join('');
  const trees = String(runGit(folder, ['cat-file', '--batch-check'], { input })).split('\n');
  return commits.map((commit, index) => ({ ...commit, tree: /^(\w+) tree /.exec(trees[index] ?? '')?.[1] }));
}

function build(folder: string, history: Commit[]): SubfolderRepository {
  const gitPath = (name: string): string =>
    resolve(folder, git(folder, 'rev-parse', '--git-path', name).slice(0, -1));
  const ref = tryGit(folder, 'symbolic-ref', '--quiet', 'HEAD')?.trim() ?? 'refs/heads/main';
  const objectFormat = history[0]?.source.length === 64 ? 'sha256' : 'sha1';
  const scratch = mkdtempSync(join(tmpdir(), 'writ-subfolder-'));
  try {
    const inScratch = (args: string[], input?: Buffer | string): Buffer => {
      const output = runGit(scratch, ['--git-dir', scratch, '-c', 'core.splitIndex=false', ...args], {
        input,
      });
      if (!output) throw new Error(`git ${args[0]} failed for ${folder}`);
      return output;
    };
    git(scratch, 'init', '--quiet', '--bare', '--template=', `--object-format=${objectFormat}`);
    writeFileSync(join(scratch, 'objects/info/alternates'), `${gitPath('objects')}\n`);
    inScratch(
      ['fast-import', '--quiet', '--date-format=raw-permissive'],
      history.map(importCommand).join(''),
    );
    const ids = String(inScratch(['rev-list', '--reverse', 'refs/heads/copy']))
      .trim()
      .split('\n');

    const staged = runGit(folder, ['ls-files', '-z', '--stage']) ?? Buffer.alloc(0);
    inScratch(['read-tree', '--empty']);
    inScratch(['update-index', '-z', '--index-info'], staged);
    const blobs = itemsOf(staged.toString(RAW)).flatMap((item) => /^1[02]\d+ (\w+)/.exec(item)?.[1] ?? []);
    // One thread makes the same pack each time, so that a repeated `--id` sends the same request.
    const packing = ['pack-objects', '--quiet', '--revs', '--threads=1', join(scratch, 'copy')];
    const pack = String(inScratch(packing, `${[ids.at(-1), ...blobs].join('\n')}\n`)).trim();

    const settings = readSettings(gitPath('config')).filter(({ section, name }) =>
      KEPT_SETTINGS.test(`${section}.${name}`),
    );
    const format =
      objectFormat === 'sha1'
        ? ''
        : '[core]\n\trepositoryformatversion = 1\n[extensions]\n\tobjectformat = sha256\n';
    const files = {
      HEAD: `ref: ${ref}\n`,
      [ref]: `${ids.at(-1)}\n`,
      config: format + safeConfig(settings),
      index: readFileSync(join(scratch, 'index')),
      'info/exclude': inheritedIgnores(folder, gitPath('info/exclude')),
      [`objects/pack/pack-${pack}.pack`]: readFileSync(join(scratch, `copy-${pack}.pack`)),
      [`objects/pack/pack-${pack}.idx`]: readFileSync(join(scratch, `copy-${pack}.idx`)),
    };
    return {
      entries: Object.entries(files).map(([name, content]) => ({
        path: join(folder, '.git', name),
        source: folder,
        content: Buffer.from(content),
      })),
      sources: Object.fromEntries(history.map(({ source }, index) => [ids[index], source])),
    };
  } finally {
    rmSync(scratch, { recursive: true, force: true });
  }
}

function importCommand({ tree, author, committer, message }: Commit): string {
  const data = `data ${Buffer.byteLength(message)}\n${message}`;
  const files = tree ? `M 040000 ${tree} ""` : 'deleteall';
  return `commit refs/heads/copy\nauthor ${author}\ncommitter ${committer}\n${data}\n${files}\n\n`;
}

/** The ignore rules of the folders above, rewritten to mean the same from inside `folder`. */
function inheritedIgnores(folder: string, excludeFile: string): string {
  const prefix = git(folder, 'rev-parse', '--show-prefix').slice(0, -'/\n'.length);
  const top = resolve(folder, ...prefix.split('/').map(() => '..'));
  const files = [
    { file: excludeFile, below: prefix },
    ...['', ...parentsOf(prefix)].map((parent) => ({
      file: join(top, parent, '.gitignore'),
      below: prefix.slice(parent ? parent.length + 1 : 0),
    })),
  ];
  return files
    .filter(({ file }) => existsSync(file))
    .flatMap(({ file, below }) =>
      readFileSync(file, 'utf8')
        .split(/\r?\n/)
        .flatMap((line) => rebased(line, below.split('/'))),
    )
    .map((line) => `${line}\n`)
    .join('');
}

/** The patterns that do in the folder `names` what one line of an ignore file above it does. */
function rebased(line: string, names: string[]): string[] {
  if (line.trim() === '' || line.startsWith('#')) return [];
  const negation = line.startsWith('!') ? '!' : '';
  const pattern = line.slice(negation.length);
  if (!pattern.trimEnd().slice(0, -1).includes('/')) return [line];
  const remainders = (parts: string[], [name, ...deeper]: string[]): string[][] => {
    const [part, ...rest] = parts;
    if (!part) return [];
    if (name === undefined) return [parts];
    if (part === '**') return [...remainders(parts, deeper), ...remainders(rest, [name, ...deeper])];
    return picomatch.isMatch(name, part, { dot: true, nobrace: true, noextglob: true, nonegate: true })
      ? remainders(rest, deeper)
      : [];
  };
  const found = remainders(pattern.replace(/^\//, '').split('/'), names);
  return [...new Set(found.map((parts) => `${negation}/${parts.join('/')}`))];
}
