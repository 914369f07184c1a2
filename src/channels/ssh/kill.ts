import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import type { ClientChannel } from 'ssh2';
import { quote } from '../command-fields.js';
import type { Login } from './login.js';

const SIGNAL_WITHIN_MS = 1500;
const KILL_SCRIPT_WITHIN_MS = 5000;
const ALL_GONE = 'writ-all-gone';

/**
 * Kills every process that this connection started, and prints ALL_GONE once a pass over /proc finds none.
 * Such a process has the connection's SSH_CONNECTION, shares a session with a process that has it, or is a
 * child of the same sshd.
 */
const KILL_SCRIPT = `[ -r /proc/$$/environ ] && [ -n "$SSH_CONNECTION" ] || exit 1
read_stat() { read -r stat <"/proc/$1/stat" || return; set -- \${stat##*) }; state=$1 parent=$2 session=$4; }
exec 2>/dev/null
read_stat $$; own=$session; read_stat $own; server=$parent; sessions=' '
grep -qE '^(sshd|dropbear)' /proc/$server/comm || exit 1
for pass in 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20; do
  marked=" $(grep -lszxF "SSH_CONNECTION=$SSH_CONNECTION" /proc/[0-9]*/environ | tr '\\n' ' ')"
  case $marked in *" /proc/$$/environ "*) ;; *) exit 1;; esac
  left=
  for folder in /proc/[0-9]*; do
    pid=\${folder#/proc/}
    read_stat $pid && [ $session != $own ] && [ $state != Z ] || continue
    case "$marked" in *" $folder/environ "*) ;; *)
      case "$sessions" in *" $session "*) ;; *) [ $parent = $server ] || continue;; esac;; esac
    sessions="$sessions$session " left=1
    kill -KILL $pid
  done
  [ -n "$left" ] || { echo ${ALL_GONE}; exit; }
  sleep 0.1
done`;

export interface RemoteCommand {
  channel: ClientChannel;
  /** Resolves when the command exits, with the signal that killed it, if any. */
  exited: Promise<{ signal?: string }>;
  /** Resolves when no process holds the command's output open. */
  closed: Promise<unknown>;
}

/** Kills a remote command. Returns true only if all its processes are confirmed gone. */
export async function kill(
  { client, isOpenSsh }: Login,
  command: RemoteCommand,
  forcedCommand?: boolean,
): Promise<boolean> {
  const within = <T>(limitMs: number, work: Promise<T>): Promise<T | undefined> =>
    Promise.race([work, sleep(limitMs, undefined, { ref: false })]).catch(() => undefined);
  const signalled = async (): Promise<boolean> => {
    // Use ssh2's internals, because its public `signal` does nothing once stdin has been closed.
    const { _protocol } = client as unknown as { _protocol: { signal(id: unknown, name: string): void } };
    _protocol.signal((command.channel.outgoing as { id: number }).id, 'KILL');
    return (await command.exited).signal === 'SIGKILL';
  };
  const tookSignal = await within(SIGNAL_WITHIN_MS, signalled());
  // Run the kill script only if the key has no forced command (`command=` in authorized_keys): with one, a
  // second session would run the action again. If writ.yaml does not say, rely on OpenSSH delivering no
  // signals to a forced command, so that a delivered signal proves that there is none.
  const isSafe = forcedCommand === undefined ? tookSignal && isOpenSsh : !forcedCommand;
  if (!isSafe) return false;
  const runKillScript = async (): Promise<boolean> => {
    const channel = await new Promise<ClientChannel>((resolve, reject) =>
      client.exec('exec sh -s', (error, opened) => (error ? reject(error) : resolve(opened))),
    );
    channel.stderr.resume();
    const reportedText = await text(channel.end(`sh -c ${quote(KILL_SCRIPT)}\n`));
    return reportedText.includes(ALL_GONE) && command.closed.then(() => true);
  };
  return (await within(KILL_SCRIPT_WITHIN_MS, runKillScript())) === true;
}
