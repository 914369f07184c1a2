import { existsSync } from 'node:fs';
import { homedir } from 'node:os';
import { dirname, resolve } from 'node:path';
import { git, itemsOf } from './git.js';

/**
 * The git settings that are copied into a sandbox: the repository's format, remotes, branches and author. Any
 * other setting may contain a credential, or a command that contains one. `*` stands for a subsection.
 */
const ALLOWED: Record<string, string> = {
  core: `repositoryformatversion bare worktree filemode symlinks ignorecase precomposeunicode logallrefupdates
    autocrlf eol safecrlf whitespace quotepath abbrev commentchar hookspath
    sparsecheckout sparsecheckoutcone splitindex`,
  extensions: 'objectformat compatobjectformat partialclone preciousobjects worktreeconfig',
  index: 'sparse version',
  user: 'name email',
  author: 'name email',
  committer: 'name email',
  init: 'defaultbranch',
  status: 'showuntrackedfiles',
  merge: 'ff conflictstyle',
  pull: 'ff rebase',
  push: 'default autosetupremote',
  fetch: 'prune',
  remote: 'pushdefault',
  'remote.*': 'url pushurl fetch push tagopt mirror prune promisor partialclonefilter',
  'branch.*': 'remote pushremote merge rebase',
  'url.*': 'insteadof pushinsteadof',
  submodule: 'active recurse',
  'submodule.*': 'url active branch ignore shallow',
  lfs: 'url pushurl repositoryformatversion',
};

/** Git's own limit. */
const MAX_INCLUDE_DEPTH = 10;

export interface Setting {
  section: string;
  subsection?: string;
  name: string;
  value: string;
}

/** Reads a git configuration file, and the files that it includes. */
export function readSettings(file: string): Setting[] {
  return itemsOf(git('/', 'config', '--file', file, '--includes', '--list', '-z')).map((item) => {
    // A name with no value means true.
    const [, section = '', subsection, name = '', value = 'true'] =
      /^([^.\n]*)(?:\.([^\n]*))?\.([^.\n]*)(?:\n(.*))?$/s.exec(item) ?? [];
    return { section, subsection, name, value };
  });
}

/** The text of a configuration file that has only the allowed settings. */
export function safeConfig(settings: Setting[]): string {
  const quoted = (text: string): string =>
    `"${withoutCredentials(text).replace(/["\\]/g, '\\$&').replaceAll('\n', '\\n')}"`;
  const lines: string[] = [];
  let lastHeader = '';
  for (const { section, subsection, name, value } of settings.filter(isAllowed)) {
    const header = subsection === undefined ? `[${section}]` : `[${section} ${quoted(subsection)}]`;
    if (header !== lastHeader) lines.push(header);
    lastHeader = header;
    lines.push(`\t${name} = ${quoted(value).replace(/^"([\w+*/:.@-]+)"$/, '$1')}`);
  }
  return lines.map((line) => `${line}\n`).join('');
}

function isAllowed({ section, subsection, name, value }: Setting): boolean {
  const group = subsection === undefined ? section : `${section}.*`;
  // Drop ext:: URLs too: such a URL is a command line, which may contain a credential.
  if (!Object.hasOwn(ALLOWED, group) || [subsection, value].some((text) => text?.startsWith('ext::')))
    return false;
  // Drop a URL such as user:password@host:path. Git does not support that form, but people write it anyway,
  // and `withoutCredentials` cleans only URLs that have a scheme.
  const urls = [subsection, /(url|insteadof|remote|pushdefault)$/.test(name) ? value : undefined];
  if (urls.some((url) => url && /^[^/:@]+:[^/@]+@/.test(url))) return false;
  return ALLOWED[group]?.split(/\s+/).includes(name) === true;
}

/**
 * The files that these settings refer to as included configuration, or as stores of passwords, cookies or
 * keys.
 */
export function credentialFiles(settings: Setting[], file: string, workingTree: string, depth = 0): string[] {
  const pathOf = (base: string, path?: string): string[] =>
    path ? [resolve(base, path.replace(/^~\//, `${homedir()}/`))] : [];
  const optionIn = (command: string, option: RegExp): string | undefined =>
    new RegExp(`${option.source}(?:"([^"]*)"|'([^']*)'|(\\S+))`).exec(command)?.slice(1).find(Boolean);
  return settings.flatMap(({ section, name, value }) => {
    switch (`${section}.${name}`) {
      case 'include.path':
      case 'includeif.path':
        // An included file's own includes are relative to that file.
        return pathOf(dirname(file), value).flatMap((included) => [
          included,
          ...(depth < MAX_INCLUDE_DEPTH && existsSync(included)
            ? credentialFiles(readSettings(included), included, workingTree, depth + 1)
            : []),
        ]);
      case 'credential.helper':
        return pathOf(workingTree, optionIn(value, /--file[= ]/));
      case 'core.sshcommand':
        return pathOf(workingTree, optionIn(value, / -i ?/));
      case 'http.cookiefile':
      case 'http.sslkey':
      case 'http.sslcert':
        return pathOf(workingTree, value);
      default:
        return [];
    }
  });
}

/**
 * Removes the user, password and query from each URL in a text. An SSH user name is not secret, so it is
 * kept.
 */
export function withoutCredentials(text: string): string {
  return text.replace(/([a-z+]{0,16}:\/\/)([^ \t\r\n"]*)/gi, (_, scheme: string, rest: string) => {
    // A password may contain an unescaped slash or @, so it runs to the last @ that does not begin a path segment.
    const withPassword = /^[^/:[@]*:(?!\d*\/).*(?<!\/)@/;
    const login =
      (withPassword.exec(rest) ?? /^[^/]*@/.exec(rest) ?? /^[^/:[]*:(?!\d*\/).*@/.exec(rest))?.[0] ?? '';
    const user = /ssh/i.test(scheme) ? login.replace(/:.*/, '@') : '';
    return scheme + user + rest.slice(login.length).replace(/\?.*/, '');
  });
}
