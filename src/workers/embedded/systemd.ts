import { spawnSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { type Home, installationOf } from '../home.js';

/** On cgroup v2, systemd owns the tree, and hands out a branch only when asked. */
export function delegatedScope(home: Home): string[] {
  if (!existsSync('/sys/fs/cgroup/cgroup.controllers')) return [];
  const scope = [
    ...(process.getuid?.() === 0 ? [] : ['--user']),
    '--scope',
    '--quiet',
    '--collect',
    '-p',
    'Delegate=yes',
  ];
  if (spawnSync('systemd-run', [...scope, 'true'], { timeout: 10_000 }).status !== 0) return [];
  return ['systemd-run', ...scope, `--unit=writ-${installationOf(home).id}-${Date.now()}`];
}
