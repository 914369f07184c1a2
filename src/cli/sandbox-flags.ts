import { parseDuration } from '../shared/duration.js';
import type { JsonObject } from '../shared/json.js';
import type { CommonOptions } from './connect.js';
import { usageError } from './usage-error.js';

/** The flags that `run`, `env create` and `template build` have in common. */
export interface SandboxOptions extends CommonOptions {
  from?: string;
  all?: boolean;
  variable?: string[];
  timeout?: string;
  image?: string;
  isolation?: string;
  template?: string;
  snapshot?: string;
  readOnly?: string[];
  volume?: string[];
  memory?: string;
  disk?: string;
  cpu?: string;
  pids?: string;
  allow?: string[];
  audited?: boolean;
  egress?: string;
}

/**
 * Returns `fields`, or undefined if none of them is set. An empty object would count as a setting, and a
 * request that names an existing environment may not have settings for a new one.
 */
export function unlessEmpty(fields: JsonObject): JsonObject | undefined {
  return Object.values(fields).some((value) => value !== undefined) ? fields : undefined;
}

/** Turns the flags into request fields. `uploaded` has the workspace's fields for the --from folder. */
export function sandboxFields(
  options: SandboxOptions,
  uploaded?: JsonObject,
): Record<'environment' | 'resourceBudget', JsonObject> & { timeoutMs?: number } {
  if (options.all && options.from === undefined) throw usageError('--all needs --from');
  const { allow, snapshot, readOnly } = options;
  return {
    environment: {
      imageRef: options.image,
      isolation: options.isolation,
      templateRef: options.template,
      workspace: unlessEmpty({ ...uploaded, snapshot, readOnly }),
      volumes: options.volume && Object.fromEntries(options.volume.map(volumeOf)),
      network: options.audited ? { mode: 'audited', allow } : allow && { mode: 'allowlist', allow },
    },
    resourceBudget: {
      cpu: numberOf(options.cpu, '--cpu'),
      memoryMb: numberOf(options.memory, '--memory'),
      diskMb: numberOf(options.disk, '--disk'),
      pids: numberOf(options.pids, '--pids'),
      egressMb: numberOf(options.egress, '--egress'),
    },
    timeoutMs: options.timeout === undefined ? undefined : parseDuration(options.timeout, '--timeout'),
  };
}

export function variablesOf({ variable = [] }: SandboxOptions): Record<string, string> {
  const pairs = variable.map((assignment) => {
    const at = assignment.indexOf('=');
    if (at < 1) throw usageError(`-e: "${assignment}" is not NAME=VALUE`);
    return [assignment.slice(0, at), assignment.slice(at + 1)];
  });
  return Object.fromEntries(pairs);
}

function volumeOf(text: string): [string, JsonObject] {
  const [, name, path, readOnly] = /^([^:]+):(.+?)(:ro)?$/.exec(text) ?? [];
  if (!name || !path) throw usageError(`--volume: "${text}" is not NAME:PATH or NAME:PATH:ro`);
  return [name, { path, readOnly: readOnly !== undefined }];
}

export function numberOf(text: string | undefined, flag: string): number | undefined {
  if (text === undefined) return undefined;
  if (!/^\d*\.?\d+$/.test(text)) throw usageError(`${flag}: "${text}" is not a plain number`);
  return Number(text);
}
