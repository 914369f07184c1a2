import { randomBytes } from 'node:crypto';
import { posix } from 'node:path';
import { quote } from '../../channels/command-fields.js';
import type { WritClient } from '../../client/client.js';
import type { AgentPreset } from '../../config/agents.js';
import type { EnvironmentView } from '../../request/persistent-environment.js';
import { parseDuration } from '../../shared/duration.js';
import { WritError } from '../../shared/errors.js';
import { SANDBOX_HOME } from '../../shared/fields.js';
import { recordChange, recordCreation } from '../copy/baseline.js';
import { AGENT_LIMITS } from '../declare.js';
import { prepareSandboxRequest } from '../sandbox-draft.js';
import type { SandboxOptions } from '../sandbox-flags.js';
import { submitOrThrow } from '../submit-and-wait.js';

const SPARE_LIFETIME_S = 3600;

export const timeLimitOf = ({ timeout = AGENT_LIMITS.timeout }: SandboxOptions): number =>
  parseDuration(timeout, '--timeout');

/** The flags of an agent's new environment: the user's, with the preset's rules and larger default limits. */
export const sandboxOptionsOf = (preset: AgentPreset, options: SandboxOptions): SandboxOptions => ({
  ...AGENT_LIMITS,
  ...options,
  allow: [...preset.allow, ...(options.allow ?? [])],
  // --timeout limits the agent, and not the creation of its environment.
  timeout: undefined,
});

export const newEnvironmentId = (agent: string): string => `${agent}-${randomBytes(3).toString('hex')}`;

export async function createEnvironment(
  id: string,
  preset: AgentPreset,
  options: SandboxOptions,
): Promise<void> {
  const { client, draft, sent } = await prepareSandboxRequest(undefined, sandboxOptionsOf(preset, options), {
    actionType: 'environment',
    actionPayload: { op: 'create' },
    environment: { id, ttlSeconds: timeLimitOf(options) / 1000 + SPARE_LIFETIME_S },
  });
  await recordCreation(client, await submitOrThrow(client, draft), sent);
}

/** Resumes an earlier run's environment, if it was paused or has been idle for too long. */
export async function reopenEnvironment(client: WritClient, id: string): Promise<void> {
  const before = await client.environment(id);
  if (before.state === 'destroyed' && before.endedFor === 'request')
    throw new WritError(
      'environment_unavailable',
      `Environment ${id} was destroyed. Bring its changes home with \`writ apply ${id}\`, and start again with --from. --keep leaves an environment running.`,
    );
  if (['paused', 'destroyed'].includes(before.state)) await change(client, before, 'resume');
}

/** Saves the workspace, and frees the sandbox. */
export async function destroyEnvironment(client: WritClient, id: string): Promise<void> {
  const before = await client.environment(id);
  if (before.state !== 'destroyed') await change(client, before, 'destroy');
}

async function change(client: WritClient, before: EnvironmentView, op: 'resume' | 'destroy'): Promise<void> {
  const request = {
    actionType: 'environment',
    actionPayload: { op },
    environment: { id: before.environmentId },
  };
  await recordChange(before, await submitOrThrow(client, request));
}

/** Writes the preset's files into the home folder. A file that exists is kept, since the agent may have changed it. */
export async function writeSettings(client: WritClient, id: string, { files }: AgentPreset): Promise<void> {
  const lines = Object.entries(files).map(([name, text]) => {
    const path = `${SANDBOX_HOME}/${name}`;
    const create = `mkdir -p ${quote(posix.dirname(path))}; printf %s ${quote(text)} >${quote(path)}`;
    return `[ -e ${quote(path)} ] || { ${create}; }`;
  });
  if (lines.length === 0) return;
  await submitOrThrow(client, {
    actionType: 'shell',
    actionPayload: { command: ['set -e', ...lines].join('\n') },
    environment: { id, network: { mode: 'none' } },
  });
}
