import { WritError } from '../../shared/errors.js';
import { type CommonOptions, connect } from '../connect.js';
import { printLines, printList } from '../print.js';
import { readText } from '../request-file.js';

interface ProfileOptions extends CommonOptions {
  user?: string;
  ttl?: string;
}

export async function ls(options: CommonOptions): Promise<void> {
  await printList(await (await connect(options)).admin.listProfiles(), options, {
    PROFILE: (one) => one.name,
    USER: (one) => one.user ?? '(none)',
    STATE: ({ state, inUse }) => (inUse ? `${state}, in use` : state),
    SAVED: (one) => one.updatedAt,
    EXPIRES: (one) => one.expiresAt,
  });
}

export async function importProfile(name: string, file: string, options: ProfileOptions): Promise<void> {
  const { user, ttl } = options;
  const state = parseSecretJson(await readText(file), file);
  await (await connect(options, { startIfDown: true })).admin.importProfile(name, state, { user, ttl });
  await printLines([`Stored the profile ${name}.`], 'stderr');
}

/** Parses JSON without passing on the parser's error message, which could quote a cookie. */
function parseSecretJson(text: string, file: string): object {
  try {
    return JSON.parse(text);
  } catch {
    throw new WritError(
      'invalid_request',
      `${file} is not JSON. Give the file that Playwright's storageState() writes.`,
    );
  }
}

export async function revoke(name: string, options: ProfileOptions): Promise<void> {
  await (await connect(options)).admin.revokeProfile(name, options.user);
  await printLines(
    [`Revoked the profile ${name}. The sites themselves do not know: end its sessions there too.`],
    'stderr',
  );
}

export async function rm(name: string, options: ProfileOptions): Promise<void> {
  await (await connect(options)).admin.removeProfile(name, options.user);
  await printLines([`Removed the profile ${name}.`], 'stderr');
}
