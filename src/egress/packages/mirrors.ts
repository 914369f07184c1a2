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

/**
 * Prints pip's default index. This uses pip's internals, because `pip config` lists no defaults and there is
 * no public call.
 */
const PRINT_PIP_DEFAULT = 'from pip._internal.models.index import PyPI; print(PyPI.simple_url)';
/** The sections of pip's configuration that `pip install` reads, the strongest first. */
const PIP_SECTIONS = [':env:', 'install', 'global'];

/** Asks npm and pip for their registry, since each has its own rules for combining files and variables. */
const hostDefaults: Record<RegistryName, () => Promise<string | undefined>> = {
  npm: async () => (await outputOf('npm', ['config', 'get', 'registry']))?.match(/^https?:\S+/m)?.[0],
  // Without a mirror, each file comes from the host that the sandbox's own sources name.
  apt: async () => undefined,
  async pypi() {
    const settings = await outputOf('python3', ['-m', 'pip', 'config', 'list']);
    if (settings === undefined) return readPythonIndex();
    const index = pipIndexIn(settings) ?? (await outputOf('python3', ['-c', PRINT_PIP_DEFAULT]));
    return index?.match(/^https?:\S+/)?.[0] ?? readPythonIndex();
  },
};

/** Finds each registry's address: the one in writ.yaml, or else the one that the host's npm or pip would use. */
export class Mirrors {
  readonly #addresses = new Map<RegistryName, Promise<URL | undefined>>();

  constructor(private readonly registries: EgressSettings['registries']) {}

  addressOf(name: RegistryName): Promise<URL | undefined> {
    const found = this.#addresses.get(name) ?? this.#find(name);
    this.#addresses.set(name, found);
    return found;
  }

  /** Discards the cached address and looks again, since npm or pip may have timed out, or been installed since. */
  refresh(name: RegistryName): Promise<URL | undefined> {
    this.#addresses.delete(name);
    return this.addressOf(name);
  }

  async all(): Promise<MirrorAddress[]> {
    const urls = await Promise.all(registryNames.map((name) => this.addressOf(name)));
    return registryNames.flatMap((name, index) => (urls[index] ? { name, url: urls[index] } : []));
  }

  async #find(name: RegistryName): Promise<URL | undefined> {
    const address = this.registries[name].mirror ?? (await hostDefaults[name]());
    if (!address || !URL.canParse(address)) return undefined;
    // Drop any login from the URL: tenants must not use the host's credentials.
    const { origin, pathname } = new URL(address);
    return new URL(origin + pathname.replace(/\/*$/, '/'));
  }
}

/** Returns the program's stdout, or undefined if the program is missing or fails. */
function outputOf(program: string, args: string[]): Promise<string | undefined> {
  const env = { ...process.env, npm_config_update_notifier: 'false' };
  return promisify(execFile)(program, args, { env, cwd: '/', timeout: 30_000 }).then(
    ({ stdout }) => stdout,
    () => undefined,
  );
}

/** Returns the index that is set in the `section.key='value'` lines of `pip config list`, if any. */
export function pipIndexIn(settings: string): string | undefined {
  return PIP_SECTIONS.map(
    (section) => new RegExp(`^${section}\\.index-url=(['"])(.+)\\1\\r?$`, 'm').exec(settings)?.[2],
  ).find((url) => url !== undefined);
}

/**
 * Finds the Python index on a host without pip. Reads the variables of pip and uv, then pip's files, the most
 * specific first.
 */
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
