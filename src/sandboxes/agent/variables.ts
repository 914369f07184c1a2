import { randomBytes } from 'node:crypto';
import { KEY_CHARACTERS } from '../../guest/protocol/handshake.js';
import { type AgentSettings, SETTINGS_VARIABLE } from '../../guest/protocol/messages.js';
import { SANDBOX_HOME, WORKSPACE, WRITABLE_PATHS } from '../../shared/fields.js';
import { MiB } from '../../shared/limits.js';
import type { Manifest } from '../../shared/record.js';
import { HOST_FLOOR_BYTES } from '../host-disk.js';
import { INPUTS } from '../launcher.js';
import { SANDBOX_UID } from '../sandbox-spec.js';

export const newAgentKey = (): string => randomBytes(KEY_CHARACTERS / 2).toString('hex');

/** The variables of a container that runs the agent. Without them, the agent exits at once. */
export function variablesFor(
  key: string,
  { diskMb, outputMb }: Manifest['limits'],
  more?: Partial<AgentSettings>,
): Record<string, string> {
  const settings: AgentSettings = {
    key,
    uid: SANDBOX_UID,
    inputs: INPUTS,
    folders: [WORKSPACE, ...WRITABLE_PATHS.filter((path) => path !== WORKSPACE)],
    diskBytes: diskMb.value * MiB,
    floorBytes: HOST_FLOOR_BYTES,
    outputBytes: outputMb.value * MiB,
    ...more,
  };
  return { HOME: SANDBOX_HOME, USER: 'writ', [SETTINGS_VARIABLE]: JSON.stringify(settings) };
}
