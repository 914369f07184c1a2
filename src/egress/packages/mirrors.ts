import { execFile } from 'node:child_process';
import { readFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { type RegistryName, registryNames } from '../../shared/network/targets.js';
import type { EgressSettings } from '../settings.js';

export interface MirrorAddress {
  name: RegistryName;
  /** Ends in a slash. */
  url: URL;
}

/** Each client knows best how its files, variables and defaults add up. */
const questions: Record<RegistryName, { command: string[]; answer: RegExp }> = {
  npm: { command: ['npm', 'config', 'get', 'registry'], answer: /^(https?:\S+)/m },
  pypi: {
    command: ['python3', '-m', 'pip', 'install', '--help'],
    answer: /--index-url <url>[^(]*\(default:?\s+(https?:\S+?)\)/,
  },
};

/** Where each registry is: as configured, else where the host's own client would look. */
export class Mirrors {
  readonly #found = new Map<RegistryName, Promise<URL | undefined>>();

  constructor(private readonly registries: EgressSettings['registries']) {}

  addressOf(name: RegistryName): Promise<URL | undefined> {
    const found = this.#found.get(name) ?? this.#find(name);
    this.#found.set(name, found);
    return found;
  }

  /** The client may have been slow, or installed since. */
  askAgain(name: RegistryName): Promise<URL | undefined> {
    this.#found.delete(name);
    return this.addressOf(name);
  }

  async all(): Promise<MirrorAddress[]> {
    const urls = await Promise.all(registryNames.map((name) => this.addressOf(name)));
    return registryNames.flatMap((name, index) => (urls[index] ? { name, url: urls[index] } : []));
  }

  async #find(name: RegistryName): Promise<URL | undefined> {
    const address =
      this.registries[name].mirror ??
      (await askClient(name)) ??
      (name === 'pypi' ? await readPythonIndex() : undefined);
    if (!address || !URL.canParse(address)) return undefined;
    // The host's own login is not its tenants' to use.
    const { origin, pathname } = new URL(address);
    return new URL(origin + pathname.replace(/\/*$/, '/'));
  }
}

async function askClient(name: RegistryName): Promise<string | undefined> {
  const [program = '', ...args] = questions[name].command;
  // So wide that pip does not break the address over two lines.
  const env = { ...process.env, COLUMNS: '5000', npm_config_update_notifier: 'false' };
  const { stdout } = await promisify(execFile)(program, args, { env, cwd: '/', timeout: 30_000 }).catch(
    () => ({ stdout: '' }),
  );
  return questions[name].answer.exec(stdout)?.[1];
}

/** For a host without pip: the variables of pip and uv, then pip's files, the most specific first. */
async function readPythonIndex(): Promise<string | undefined> {
  const { PIP_INDEX_URL, UV_DEFAULT_INDEX, UV_INDEX_URL, PIP_CONFIG_FILE, XDG_CONFIG_HOME } = process.env;
  const files = [
    ...(PIP_CONFIG_FILE ? [PIP_CONFIG_FILE] : []),
    join(XDG_CONFIG_HOME || join(homedir(), '.config'), 'pip/pip.conf'),
    join(homedir(), '.pip/pip.conf'),
    '/etc/pip.conf',
  ];
  const texts = await Promise.all(files.map((file) => readFile(file, 'utf8').catch(() => '')));
  const inFiles = /^index[-_]url\s*[=:]\s*(\S+)/m.exec(texts.join('\n'))?.[1];
  return PIP_INDEX_URL || UV_DEFAULT_INDEX || UV_INDEX_URL || inFiles;
}
