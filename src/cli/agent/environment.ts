import { randomBytes } from 'node:crypto';
import { posix } from 'node:path';
import { quote } from '../../channels/command-fields.js';
import type { WritClient } from '../../client/client.js';
import type { AgentPreset } from '../../config/agents.js';
import { parseDuration } from '../../shared/duration.js';
import { SANDBOX_HOME } from '../../shared/fields.js';
import type { JsonObject } from '../../shared/json.js';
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

/** Resumes or destroys an environment. A destroy saves the workspace. */
export async function changeEnvironment(
  client: WritClient,
  id: string,
  op: 'resume' | 'destroy',
): Promise<void> {
  const before = await client.environment(id);
  if (op === 'destroy' && before.state === 'destroyed') return;
  const request: JsonObject = { actionType: 'environment', actionPayload: { op }, environment: { id } };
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
