// On cgroup v2, systemd owns the tree, and hands out a branch only when asked. It also ends a user's
// branches when that user's last session closes.

import { spawnSync } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { existsSync } from 'node:fs';
import { userInfo } from 'node:os';
import { join } from 'node:path';
import { type Home, installationOf, isWritable } from '../config/home.js';
import type { Problem } from '../sandboxes/diagnosis.js';
import { readIfExists, readState, writeState } from '../stores/private-file.js';
import { runningPid } from './processes.js';

const ANSWER_WITHIN_MS = 60_000;

/** Whether the stack outlives a logout: by needing no session, by holding one open, or not at all. */
type Survival = 'detached' | 'session' | 'killed';

/** How the supervisor was last started. */
interface StartNote {
  survival: Survival;
  hasScope: boolean;
  /** Whether this start was the one that turned lingering on. */
  enabledLingering?: boolean;
}

const uid = String(process.getuid?.());
const isRoot = uid === '0';
const hasSystemd = (): boolean => existsSync('/run/systemd/system');
const noteFile = (home: Home): string => join(home.run, 'systemd.json');

/** Undefined unless the stack runs. `writ doctor` also asks about a home that cannot be used. */
const runningNote = (home: Home): StartNote | undefined =>
  isWritable(home.run) && runningPid(home, 'keeper') ? readState(noteFile(home)) : undefined;

/** A program's output, if it succeeds. */
function ask(...[program = '', ...args]: string[]): string | undefined {
  const { status, stdout } = spawnSync(program, args, { timeout: ANSWER_WITHIN_MS, encoding: 'utf8' });
  return status === 0 ? stdout.trim() : undefined;
}

/** Goes before a command, to run it in a scope whose cgroups are its own. Empty where systemd gives none. */
function scopePrefix(unit: string): string[] {
  if (!hasSystemd()) return [];
  const prefix = ['systemd-run', ...(isRoot ? [] : ['--user']), '--scope', '--quiet', '--collect'];
  prefix.push('--property=Delegate=yes');
  return ask(...prefix, 'true') === undefined ? [] : [...prefix, `--unit=${unit}`];
}

/**
 * Goes before the supervisor's command. Each start has a new scope, because an earlier one lasts
 * for as long as sandboxes run in it.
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
    ask('loginctl', '--no-ask-password', 'enable-linger', uid) !== undefined;
  const survival = survivalOf(hasScope, enabledLingering || lingers());
  writeState(noteFile(home), { survival, hasScope, enabledLingering });
  return hasScope && survival === 'session' ? [...holdingSession(unit), ...prefix] : prefix;
}

/** Goes before a command that must see the cgroups that the stack has, or would get if started now. */
export function trialScope(home: Home): string[] {
  return runningNote(home)?.hasScope === false ? [] : scopePrefix(`writ-trial-${randomUUID()}.scope`);
}

const lingers = (): boolean => ask('loginctl', 'show-user', uid, '--property=Linger', '--value') === 'yes';

function survivalOf(hasScope: boolean, isLingering: boolean): Survival {
  if (hasScope && (isRoot || isLingering)) return 'detached';
  const ownGroup = readIfExists('/proc/self/cgroup') ?? '';
  const sessionUid = /\/user-(\d+)\.slice\/session-[^/]+\.scope$/m.exec(ownGroup)?.[1];
  if (sessionUid) return (!hasScope || sessionUid === uid) && !killsSessions() ? 'session' : 'killed';
  // Outside a user's slice, as in a system service, no logout reaches the stack.
  return hasScope || ownGroup.includes('/user.slice/') ? 'killed' : 'detached';
}

/** Whether logind kills what is left in this user's sessions, as logind.conf(5) has it. */
function killsSessions(): boolean {
  const settings = ask('loginctl', 'show-user') ?? '';
  const listed = (name: string): string[] =>
    new RegExp(`^${name}=(.+)$`, 'm').exec(settings)?.[1]?.split(' ') ?? [];
  const { username } = userInfo();
  if (listed('KillExcludeUsers').includes(username)) return false;
  const only = listed('KillOnlyUsers');
  return only.length > 0 ? only.includes(username) : listed('KillUserProcesses').includes('yes');
}

/**
 * Leaves a shell in the login session for as long as the scope lasts. A session with a process in it
 * stays open after a logout, and so does the user's service manager, in which the scope lies.
 */
function holdingSession(unit: string): string[] {
  const wait = `while kill -0 "$0" || systemctl --user is-active --quiet ${unit}; do sleep 10; done`;
  return ['sh', '-c', `sh -c '${wait}' $$ >/dev/null 2>&1 & exec "$@"`, 'sh'];
}

function problemOf(survival: Survival): Problem | undefined {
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

/** What a logout does to the stack that runs, or to one started now. It changes nothing. */
export function logoutProblems(home: Home): Problem[] {
  if (!hasSystemd()) return [];
  const problem = problemOf(survivalOfRunning(home) ?? predictSurvival(home));
  return problem ? [problem] : [];
}

function survivalOfRunning(home: Home): Survival | undefined {
  const note = runningNote(home);
  if (!note?.hasScope || isRoot) return note?.survival;
  // Lingering may have been turned on or off since the start.
  if (lingers()) return 'detached';
  return note.survival === 'session' ? 'session' : 'killed';
}

function predictSurvival(home: Home): Survival {
  const action = ['--action-id', 'org.freedesktop.login1.set-self-linger', '--process', String(process.pid)];
  const hasScope = trialScope(home).length > 0;
  return survivalOf(hasScope, lingers() || ask('pkcheck', ...action) !== undefined);
}

/** What to tell a person who has just started the stack. */
export function logoutNotices(home: Home): string[] {
  const note = readState<StartNote>(noteFile(home));
  if (!note) return [];
  if (note.enabledLingering) {
    writeState(noteFile(home), { ...note, enabledLingering: false });
    return [
      'Turned on lingering for your user, so that Writ outlives a logout. `loginctl disable-linger` undoes it.',
    ];
  }
  return logoutProblems(home).map(({ message, remedy }) => `Warning: ${message}. To mend it: ${remedy}`);
}
