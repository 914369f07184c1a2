import { jsonBytes } from '../shared/json.js';
import { limits } from '../shared/limits.js';
import type { LoginState } from '../shared/profile.js';
import { formatBytes } from '../shared/text.js';
import { timeIn } from '../stores/ledger/database/tables.js';
import { noSuchProfile } from '../stores/ledger/environments/profiles.js';
import type { Ledger } from '../stores/ledger/ledger.js';
import type { Secrets } from '../stores/secrets.js';
import type { EnvironmentContext } from './dependencies.js';

interface ProfileContext extends Pick<EnvironmentContext, 'operation' | 'request'> {
  ledger: Pick<Ledger, 'profiles'>;
  secrets: Pick<Secrets, 'sealLogin' | 'openLogin'>;
  /** `profileTtl` is how long a newly created profile stays valid, in milliseconds. */
  browser: { profileTtl: number };
}

export interface OpenProfile {
  /**
   * A random id of the stored profile. It changes when the profile is replaced, as by `writ profile import`,
   * but not on `save`. The browser channel reuses a running browser only while this id is the same.
   */
  generation: string;
  /** Returns the cookies and other login state as they were when the profile was opened. */
  read(): Promise<LoginState | undefined>;
  /** Absent if the profile was opened read-only. */
  save?(state: LoginState): Promise<void>;
}

/**
 * Opens the browser profile that the request names, for the user that the request acts for. `writer` is the id of
 * the sandbox that may save the profile. Without a writer, the profile is read-only.
 */
export async function openProfile(
  { request, operation, ledger, secrets, browser }: ProfileContext,
  writer?: string,
): Promise<OpenProfile | undefined> {
  const { profile } = request.environment;
  if (!profile) return undefined;
  const profileKey = { tenant: operation.tenant, user: operation.identity.onBehalfOf, name: profile.name };
  const writes = writer !== undefined && !profile.readOnly;
  // A writer locks the profile, and creates it if it is missing. A reader only looks it up.
  const row = await (writes
    ? ledger.profiles.lockForWriting(profileKey, writer, timeIn(browser.profileTtl))
    : ledger.profiles.findUsable(profileKey));
  if (!row) throw noSuchProfile(profileKey, 'profile_unavailable');
  const save = async (state: LoginState): Promise<void> => {
    if (jsonBytes(state) > limits.profileBytes)
      throw new Error(`the login state is larger than ${formatBytes(limits.profileBytes)}`);
    await ledger.profiles.save(row, await secrets.sealLogin(profileKey, state));
  };
  let opened: LoginState | undefined;
  const read = async (): Promise<LoginState | undefined> => {
    if (row.sealed) opened ??= await secrets.openLogin(profileKey, row.sealed);
    return opened;
  };
  return {
    generation: row.generation,
    read,
    save: writes ? save : undefined,
  };
}
