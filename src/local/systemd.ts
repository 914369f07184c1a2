// Starts the stack in a systemd scope (a cgroup that systemd manages). On cgroup v2, systemd owns the cgroup
// tree, and delegates a subtree only on request. It also kills a user's scopes when the user's last session
// closes, unless the user "lingers" (`loginctl enable-linger`).

import { spawnSync } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { existsSync } from 'node:fs';
import { userInfo } from 'node:os';
import { join } from 'node:path';
import { type Home, installationOf, isWritable } from '../config/home.js';
import type { Problem } from '../sandboxes/diagnosis.js';
import { readIfExists, readState, writeState } from '../stores/private-file.js';
import { runningPid } from './processes.js';

const COMMAND_TIMEOUT_MS = 60_000;

/**
 * Whether the stack survives a logout. `detached`: it does, and needs no login session. `session`: it does,
 * by keeping the login session open. `killed`: it does not.
 */
type LogoutSurvival = 'detached' | 'session' | 'killed';

/** How the supervisor was last started. */
interface StartRecord {
  survival: LogoutSurvival;
  hasScope: boolean;
  /** Whether this start was the one that turned lingering on. */
  enabledLingering?: boolean;
}

const uid = String(process.getuid?.());
const isRoot = uid === '0';
const hasSystemd = (): boolean => existsSync('/run/systemd/system');
const recordFile = (home: Home): string => join(home.run, 'systemd.json');

/**
 * How the running stack was started, or undefined if none runs. It checks the folder first, because `writ
 * doctor` may pass a home that cannot be written.
 */
const recordOfRunningStack = (home: Home): StartRecord | undefined =>
  isWritable(home.run) && runningPid(home, 'keeper') ? readState(recordFile(home)) : undefined;

/** Runs a program and returns its output, or undefined if it fails. */
function outputOf(program: string, ...args: string[]): string | undefined {
  const { status, stdout } = spawnSync(program, args, { timeout: COMMAND_TIMEOUT_MS, encoding: 'utf8' });
  return status === 0 ? stdout.trim() : undefined;
}

/**
 * A command prefix that runs the command in a scope with delegated cgroups. Empty if systemd cannot provide
 * one.
 */
function scopePrefix(unit: string): string[] {
  if (!hasSystemd()) return [];
  const prefix: [string, ...string[]] = [
    'systemd-run',
    ...(isRoot ? [] : ['--user']),
    '--scope',
    '--quiet',
    '--collect',
  ];
  prefix.push('--property=Delegate=yes');
  return outputOf(...prefix, 'true') === undefined ? [] : [...prefix, `--unit=${unit}`];
}

/**
 * The command prefix for the supervisor. Each start gets a new scope, because the previous scope exists for
 * as long as sandboxes run in it.
 */
export function delegatedScope(home: Home): string[] {
  if (!hasSystemd()) return [];
  const unit = `writ-${installationOf(home).id}-${Date.now()}.scope`;
  const prefix = scopePrefix(unit);
  const hasScope = prefix.length > 0;
  const enabledLingering =
    hasScope &&
    !isRoot &&
    !lingers() &&
    outputOf('loginctl', '--no-ask-password', 'enable-linger', uid) !== undefined;
  const survival = survivalOf(hasScope, enabledLingering || lingers());
  writeState(recordFile(home), { survival, hasScope, enabledLingering });
  return hasScope && survival === 'session' ? [...holdingSession(unit), ...prefix] : prefix;
}

/**
 * A command prefix that gives a command the same cgroup access as the stack has, or would have if started
 * now.
 */
export function scopeCommandPrefix(home: Home): string[] {
  return recordOfRunningStack(home)?.hasScope === false
    ? []
    : scopePrefix(`writ-trial-${randomUUID()}.scope`);
}

const lingers = (): boolean =>
  outputOf('loginctl', 'show-user', uid, '--property=Linger', '--value') === 'yes';

function survivalOf(hasScope: boolean, isLingering: boolean): LogoutSurvival {
  if (hasScope && (isRoot || isLingering)) return 'detached';
  const ownGroup = readIfExists('/proc/self/cgroup') ?? '';
  const sessionUid = /\/user-(\d+)\.slice\/session-[^/]+\.scope$/m.exec(ownGroup)?.[1];
  if (sessionUid) return (!hasScope || sessionUid === uid) && !killsSessions() ? 'session' : 'killed';
  // Outside a user's slice, as in a system service, no logout reaches the stack.
  return hasScope || ownGroup.includes('/user.slice/') ? 'killed' : 'detached';
}

/** Whether logind kills the processes left in this user's sessions at logout. See logind.conf(5). */
function killsSessions(): boolean {
  const settings = outputOf('loginctl', 'show-user') ?? '';
  const listed = (name: string): string[] =>
    new RegExp(`^${name}=(.+)$`, 'm').exec(settings)?.[1]?.split(' ') ?? [];
  const { username } = userInfo();
  if (listed('KillExcludeUsers').includes(username)) return false;
  const only = listed('KillOnlyUsers');
  return only.length > 0 ? only.includes(username) : listed('KillUserProcesses').includes('yes');
}

/**
 * A command prefix that leaves a shell in the login session for as long as the scope exists. A session with a
 * process in it stays open after a logout, and so does the user's service manager, which owns the scope.
 */
function holdingSession(unit: string): string[] {
  const wait = `while kill -0 "$0" || systemctl --user is-active --quiet ${unit}; do sleep 10; done`;
  return ['sh', '-c', `sh -c '${wait}' $$ >/dev/null 2>&1 & exec "$@"`, 'sh'];
}

function problemOf(survival: LogoutSurvival): Problem | undefined {
  if (survival === 'detached') return undefined;
  const stops =
    'the stack and its sandboxes will be killed when you log out, since your user does not linger';
  const holds =
    'your user does not linger, so the stack outlives a logout only by staying in the login session that starts it';
  return {
    severity: 'warning',
    message: survival === 'session' ? holds : stops,
    remedy: `sudo loginctl enable-linger ${userInfo().username}; then, logged in as that user, \`writ down\` and \`writ up\``,
  };
}

/** Warnings about what a logout would do to the running stack, or to one started now. It changes no setting. */
export function logoutProblems(home: Home): Problem[] {
  if (!hasSystemd()) return [];
  const problem = problemOf(survivalOfRunning(home) ?? predictSurvival(home));
  return problem ? [problem] : [];
}

function survivalOfRunning(home: Home): LogoutSurvival | undefined {
  const record = recordOfRunningStack(home);
  if (!record?.hasScope || isRoot) return record?.survival;
  // Lingering may have been turned on or off since the start.
  if (lingers()) return 'detached';
  return record.survival === 'session' ? 'session' : 'killed';
}

function predictSurvival(home: Home): LogoutSurvival {
  const action = ['--action-id', 'org.freedesktop.login1.set-self-linger', '--process', String(process.pid)];
  const hasScope = scopeCommandPrefix(home).length > 0;
  return survivalOf(hasScope, lingers() || outputOf('pkcheck', ...action) !== undefined);
}

/** The notices about logging out that are shown after the stack has started. */
export function logoutNotices(home: Home): string[] {
  const record = readState<StartRecord>(recordFile(home));
  if (!record) return [];
  if (record.enabledLingering) {
    writeState(recordFile(home), { ...record, enabledLingering: false });
    return [
      'Turned on lingering for your user, so that Writ outlives a logout. `loginctl disable-linger` undoes it.',
    ];
  }
  return logoutProblems(home).map(({ message, remedy }) => `Warning: ${message}. To fix it: ${remedy}`);
}
