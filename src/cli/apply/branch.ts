import { createHash } from 'node:crypto';
import { deflateSync } from 'node:zlib';
import { git, isInWorkingTree, itemsOf, runGit, tryGit } from '../../client/adapters/local-folder/git.js';
import type { ChangeSet, GitObject } from '../../shared/changes/change-set.js';
import { changesUnavailable } from '../../shared/changes/errors.js';
import { messageOf, WritError } from '../../shared/errors.js';
import { sourceCommitsOf } from '../copy/origins.js';
import type { Contents } from './contents.js';

// Commits arrive as plain objects. Git checks and stores them in the user's own repository, as it does for a
// fetch, so the sandbox's .git is never on this machine.

type RawObject = Pick<GitObject, 'id' | 'type'> & { content: Buffer };

const PACK_TYPES = { commit: 1, tree: 2, blob: 3 };

export const countCommits = ({ commits }: ChangeSet): number =>
  commits && 'objects' in commits ? commits.objects.filter(({ type }) => type === 'commit').length : 0;

/** Points a branch at the commits that were made in the sandbox. The user's files, index and HEAD are not touched. */
export async function createBranch(
  root: string,
  name: string,
  changes: ChangeSet,
  contents: Contents,
): Promise<void> {
  const { commits } = changes;
  if (!commits)
    throw changesUnavailable('No commit was made in the sandbox. Leave out --branch to get its files.');
  if ('problem' in commits)
    throw changesUnavailable(
      `The commits could not be read: ${commits.problem}. Leave out --branch to get the files.`,
    );
  if (!isInWorkingTree(root)) throw refused(`${root} is in no git repository`);
  if (name.startsWith('-') || tryGit(root, 'check-ref-format', `refs/heads/${name}`) === undefined)
    throw refused(`"${name}" is not a valid branch name`);

  const objects: RawObject[] = [];
  for (const object of commits.objects) {
    const content = await contents.read(object);
    if (!content)
      throw new WritError(
        'content_withheld',
        `The commits hold ${object.type} ${object.id}, which is ${await contents.whyMissing(object)}. Remove it from the history, or leave out --branch.`,
      );
    objects.push({ ...object, content });
  }
  try {
    const prefix = git(root, 'rev-parse', '--show-prefix').replace(/\n$/, '');
    if (!prefix) store(root, objects, commits.head);
    const head = prefix ? graft(root, prefix, objects, commits.head) : commits.head;
    const earlier = tryGit(root, 'rev-parse', '--verify', '--quiet', `refs/heads/${name}`)?.trim();
    if (earlier === head) return;
    if (earlier && tryGit(root, 'merge-base', '--is-ancestor', earlier, head) === undefined)
      throw new Error(`${name} exists, and has commits that the sandbox lacks`);
    // Git refuses to move a branch that is checked out.
    git(root, 'branch', '--force', '--no-track', name, `${head}^{commit}`);
  } catch (error) {
    throw refused(messageOf(error));
  }
}

const refused = (problem: string): WritError =>
  new WritError(
    'invalid_request',
    `The branch cannot be made: ${problem}. Name a new branch, and the folder that the sandbox started from.`,
  );

/** Stores objects with git's strictest checks, which refuse a malformed object or a tree that has a `.git`. */
function store(root: string, objects: Omit<RawObject, 'id'>[], sampleId: string): void {
  const header = Buffer.from('PACK\0\0\0\x02\0\0\0\0');
  header.writeUInt32BE(objects.length, 8);
  const entries = objects.flatMap(({ type, content }) => {
    // An entry begins with its type and size. The top bit of each byte says that another byte follows.
    const bytes = [(PACK_TYPES[type] << 4) | (content.length & 0xf)];
    for (let rest = content.length >> 4; rest > 0; rest >>= 7) bytes.push(rest & 0x7f);
    return [
      Buffer.from(bytes.map((byte, at) => (at < bytes.length - 1 ? byte | 0x80 : byte))),
      deflateSync(content),
    ];
  });
  const pack = Buffer.concat([header, ...entries]);
  const checksum = createHash(sampleId.length === 40 ? 'sha1' : 'sha256')
    .update(pack)
    .digest();
  const input = Buffer.concat([pack, checksum]);
  if (!runGit(root, ['unpack-objects', '-q', '--strict'], { input }))
    throw new Error('git refuses the commits');
}

/**
 * The sandbox of a subfolder has a history of that subfolder alone. This makes each of its new commits again in the
 * whole repository, and returns the id that `head` gets.
 */
function graft(root: string, prefix: string, objects: RawObject[], head: string): string {
  store(
    root,
    objects.filter(({ type }) => type !== 'commit'),
    head,
  );
  const ids = new Map(Object.entries(sourceCommitsOf(root)));
  const realId = (id: string): string => {
    const real = ids.get(id);
    if (!real) throw new Error(`this machine has no record of where in your history commit ${id} belongs`);
    return real;
  };
  for (const { id, content } of objects.filter(({ type }) => type === 'commit')) {
    const [, tree, parentLines = '', rest = ''] =
      /^tree ([0-9a-f]+)\n((?:parent [0-9a-f]+\n)+)(.*)$/s.exec(content.toString('latin1')) ?? [];
    if (!tree) throw new Error(`commit ${id} does not build on your history`);
    const parents = (parentLines.match(/[0-9a-f]{40,}/g) ?? []).map(realId);
    const whole = withSubtree(root, `${parents[0]}^{tree}`, prefix.split('/').slice(0, -1), tree);
    const text = `tree ${whole}\n${parents.map((parent) => `parent ${parent}\n`).join('')}${rest}`;
    const commit = Buffer.from(text, 'latin1');
    store(root, [{ type: 'commit', content: commit }], head);
    ids.set(id, String(runGit(root, ['hash-object', '-t', 'commit', '--stdin'], { input: commit })).trim());
  }
  return realId(head);
}

/** Makes a tree that is like `tree`, but has `subtree` at the path `names`. */
function withSubtree(root: string, tree: string | undefined, names: string[], subtree: string): string {
  const [name, ...deeper] = names;
  if (name === undefined) return subtree;
  const listing = tree ? runGit(root, ['ls-tree', '-z', '--full-tree', tree]) : undefined;
  const ending = `\t${Buffer.from(name).toString('latin1')}`;
  const entries = itemsOf(listing?.toString('latin1') ?? '');
  const isOwn = (entry: string): boolean => entry.slice(entry.indexOf('\t')) === ending;
  const earlier = /^\d+ tree (\w+)/.exec(entries.find(isOwn) ?? '')?.[1];
  const own = `040000 tree ${withSubtree(root, earlier, deeper, subtree)}${ending}`;
  const input = Buffer.from([...entries.filter((entry) => !isOwn(entry)), own, ''].join('\0'), 'latin1');
  return String(runGit(root, ['mktree', '-z'], { input })).trim();
}
