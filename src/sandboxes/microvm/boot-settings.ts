import { quote } from '../../channels/command-fields.js';
import { NAME_SERVER } from '../../guest/network/endpoint.js';
import { WORKLOADS_CGROUP } from '../../guest/protocol/messages.js';
import { MiB } from '../../shared/limits.js';
import type { Manifest } from '../../shared/record.js';
import { DROP_ROOT } from '../root.js';
import type { Mount } from '../sandbox-spec.js';

/**
 * The guest's script that makes these workspace paths read-only or writable. It also takes away root, with which a
 * workload could undo that.
 */
export function mountScript(mounts: Mount[]): string {
  if (mounts.length === 0) return '';
  const lines = mounts.flatMap(({ path, writable }) => [
    `mount --bind ${quote(path)} ${quote(path)}`,
    `mount -o remount,bind,nosuid,nodev,${writable ? 'rw' : 'ro'} ${quote(path)} ${quote(path)}`,
  ]);
  return ['set -e', DROP_ROOT, ...lines].join('\n');
}

/** The line that boot.sh reads from the agent's port: shell variables, in base64. */
export function bootSettings(
  { memoryMb, pids }: Manifest['limits'],
  variables: Record<string, string>,
  mounts: Mount[],
): string {
  const settings = {
    NAME_SERVER,
    WORKLOADS: WORKLOADS_CGROUP,
    MEMORY_BYTES: memoryMb.value * MiB,
    TASKS: pids.value,
    BEFORE_AGENT: mountScript(mounts),
    VARIABLES: Object.entries(variables)
      .map((variable) => quote(variable.join('=')))
      .join(' '),
  };
  const lines = Object.entries(settings).map(([name, value]) => `${name}=${quote(String(value))}`);
  return Buffer.from(lines.join('\n')).toString('base64');
}
