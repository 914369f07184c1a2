import type { EgressSettings } from '../../egress/settings.js';
import type { ServerEnvironment } from '../../environments/server-environment.js';
import { serverAccessOf } from '../../request/network-access.js';
import { sha256 } from '../../shared/fingerprint.js';
import { ownValue } from '../../shared/json.js';
import type { TargetOf } from '../../shared/network/targets.js';
import type { Identity } from '../../shared/record.js';
import { secretsNamedIn } from '../../shared/secrets/template.js';

/** Leaves room for the prefix and the hash within an environment id's 63 characters. */
const LONGEST_NAME = 42;

/** The start of the id of each environment that runs this target's server. */
export const serverEnvironmentPrefixOf = (target: string): string => `mcp.${target.slice(0, LONGEST_NAME)}`;

/**
 * The environment that serves a caller, within the caller's tenant. Users never share one, because each can have
 * secrets of their own. Subjects do, unless a command mints one of the server's credentials: it is told the subject.
 */
export function serverEnvironmentOf(
  { name, target }: { name: string; target: TargetOf<'stdio'> },
  { subject, onBehalfOf: user }: Identity,
  { targets, registries, proxy, minted }: EgressSettings,
): ServerEnvironment {
  const access = serverAccessOf({ target, writes: true }, targets);
  const isMintedByCommand = (secret: string): boolean => 'command' in (ownValue(minted, secret) ?? {});
  const isPerSubject = access && secretsNamedIn([access, registries, proxy]).some(isMintedByCommand);
  const owner = { target: name, user, subject: isPerSubject ? subject : undefined };
  const isPlain = user === undefined && !isPerSubject && name.length < LONGEST_NAME;
  const suffix = isPlain ? '' : `.${sha256(JSON.stringify(owner)).slice(0, 16)}`;
  return { environmentId: serverEnvironmentPrefixOf(name) + suffix, owner, server: target.mcp };
}
