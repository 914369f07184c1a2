import { randomBytes } from 'node:crypto';
import { accessSync, chmodSync, constants, mkdirSync, statSync } from 'node:fs';
import { homedir } from 'node:os';
import { join, resolve } from 'node:path';
import { messageOf, WritError } from '../shared/errors.js';
import { newToken } from '../stores/ledger/access/tokens.js';
import { readOrCreateState } from '../stores/private-file.js';

const STICKY_BIT = 0o1000;

const layout = {
  config: 'writ.yaml',
  installation: 'installation.json',
  ticketKey: 'ticket-key.json',
  secretKey: 'secret-key.json',
  auditKey: 'audit-key.json',
  historyKey: 'history-key.json',
  proxyAuthority: 'proxy-authority.json',
  packages: 'packages',
  ledger: 'ledger.db',
  temporalDatabase: 'temporal.db',
  artifacts: 'artifacts',
  staging: 'staging',
  uploads: 'uploads',
  spool: 'spool',
  sandboxes: 'sandboxes',
  copies: 'copies',
  logs: 'logs',
  run: 'run',
};

/** The path of each file and folder in Writ's state folder, WRIT_HOME. */
export type Home = Record<keyof typeof layout | 'root', string>;

export function locateHome(root = process.env.WRIT_HOME): Home {
  const stateFolder = process.env.XDG_STATE_HOME || join(homedir(), '.local', 'state');
  const folder = resolve(root || join(stateFolder, 'writ'));
  const paths = Object.entries(layout).map(([name, path]) => [name, join(folder, path)]);
  return { root: folder, ...Object.fromEntries(paths) };
}

/** Creates the missing folders, and makes the home private to its owner. */
export function ensureHome(home: Home): void {
  try {
    mkdirSync(home.root, { recursive: true, mode: 0o700 });
    const { uid, mode } = statSync(home.root);
    if (uid !== process.getuid?.()) throw new Error('it belongs to another user');
    if (mode & STICKY_BIT) throw new Error('it is a shared folder');
    chmodSync(home.root, 0o700);
    for (const folder of [home.staging, home.uploads, home.sandboxes, home.logs, home.run]) {
      mkdirSync(folder, { recursive: true, mode: 0o700 });
    }
  } catch (cause) {
    throw new WritError(
      'invalid_config',
      `${home.root} cannot hold Writ's state: ${messageOf(cause)}. Point WRIT_HOME at a folder of your own.`,
    );
  }
}

export interface Installation {
  /** This host's id. The first host to open a ledger also gives its id to the whole installation. */
  id: string;
  ownerToken: string;
}

export function installationOf(home: Home): Installation {
  return readOrCreateState(home.installation, () => ({
    id: randomBytes(8).toString('hex'),
    ownerToken: newToken(),
  }));
}

export function isWritable(folder: string): boolean {
  try {
    accessSync(folder, constants.W_OK);
    return true;
  } catch {
    return false;
  }
}
