import { once } from 'node:events';
import { addAbortSignal, type Duplex, Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { quote } from '../../channels/command-fields.js';
import { withModes } from '../../guest/processes/tar-modes.js';
import { RUNTIME_FOLDER } from '../../guest/protocol/messages.js';
import { agentFiles, installCommand } from '../agent/runtime.js';
import { packFiles, RAW } from '../transfer.js';
import type { KubernetesApi } from './api.js';
import { openExec, runScript } from './exec.js';
import { AGENT_PORT, BOOT, CONTAINER, FILES, FILLED } from './pod-spec.js';

// What the worker runs in the helper containers of a sandbox's pod.

const STAGING = `${RUNTIME_FOLDER}/staging`;
const OWNER_CAN_CHANGE = 0o700;
const FIRST_PAUSE_MS = 60;
const LONGEST_PAUSE_MS = 2000;
const ARCHITECTURES: Record<string, string> = { x86_64: 'x64', aarch64: 'arm64' };

/** Prints the machine and its libc, so that the worker sends one build of the agent's native part and not four. */
const INSTALL = `if [ -e /lib/ld-musl-$(uname -m).so.1 ]; then libc=musl; else libc=linux; fi; echo $libc $(uname -m)
until [ -e ${BOOT}/busybox ]; do sleep 0.02; done
umask 022; mkdir ${STAGING}; cd ${STAGING}; ${BOOT}/busybox tar -x -f -; cp ${BOOT}/busybox .; cd /
${installCommand(STAGING).join(' ')} --no-sync`;

/** Runs a command in the `setup` container, and resolves once its first output can be read. */
export async function execInSetup(
  api: KubernetesApi,
  pod: string,
  command: string[],
  signal: AbortSignal,
): Promise<Duplex> {
  const stream = await openExec(api, { pod, container: CONTAINER.setup }, command);
  await once(addAbortSignal(signal, stream), 'readable');
  return stream;
}

/** A container runs a second or two before its pod's status says so. This uses that time, by trying until `isReady`. */
export async function retryUntilReady<T>(
  attempt: () => Promise<T>,
  isReady: () => boolean,
  signal: AbortSignal,
): Promise<T> {
  for (const began = performance.now(); !isReady(); ) {
    const pauseMs = Math.min(FIRST_PAUSE_MS + (performance.now() - began) / 20, LONGEST_PAUSE_MS);
    await sleep(pauseMs, undefined, { signal });
    try {
      return await attempt();
    } catch {
      // The last attempt reports a failure that lasts.
    }
  }
  return attempt();
}

export const INSTALL_COMMAND = ['/bin/sh', '-ec', INSTALL];

/** Sends the agent's files to a running `INSTALL_COMMAND`. The agent then starts. */
export async function installAgent(stream: Duplex): Promise<void> {
  try {
    const [libc, machine = ''] = String(stream.read()).trim().split(' ');
    if (!ARCHITECTURES[machine])
      throw new Error(`Writ's agent does not run on a node of the kind "${machine}"`);
    const files = packFiles(agentFiles([`${libc === 'musl' ? 'musl' : 'linux'}_${ARCHITECTURES[machine]}`]));
    await Promise.all([text(stream), pipeline(files, stream)]);
  } finally {
    stream.destroy();
  }
}

/** Unpacks a tar of a sandbox's folders in a pod's `fill` container, and lets the pod go on. */
export async function fillPod(
  api: KubernetesApi,
  pod: string,
  tar: Readable,
  signal: AbortSignal,
): Promise<void> {
  const target = { pod, container: CONTAINER.fill };
  // A read-only folder gets its mode last, since nothing in a pod could fill it otherwise.
  const commands: string[] = [];
  const opened = withModes(({ name, mode, isFolder }) => {
    if (!isFolder || (mode & OWNER_CAN_CHANGE) === OWNER_CAN_CHANGE) return mode;
    commands.push(`chmod ${mode.toString(8)} ${quote(`./${name}`)}\n`);
    return mode | OWNER_CAN_CHANGE;
  });
  await Promise.all([
    pipeline(tar, opened),
    runScript(api, target, `cd ${FILES}; tar -x -p -f -`, { stdin: opened, signal }),
  ]);
  const stdin = Readable.from([Buffer.from(commands.reverse().join(''), RAW)]);
  await runScript(api, target, `cd ${FILES}; sh -e`, { stdin, signal });
  // The container's end may cut this command off. The pod's status shows whether it worked.
  await runScript(api, target, `: >${FILLED}`, { signal }).catch(() => {});
}

/** Opens the byte stream to a pod's agent. It does not use the container's own output, which goes to the node's logs. */
export function openAgentStream(api: KubernetesApi, pod: string): Promise<Duplex> {
  const listening = `0100007F:${AGENT_PORT.toString(16).toUpperCase()} 00000000:0000 0A`;
  const script = `until grep -q '${listening}' /proc/net/tcp; do sleep 0.01; done; exec nc 127.0.0.1 ${AGENT_PORT}`;
  return openExec(api, { pod, container: CONTAINER.relay }, ['/bin/sh', '-c', script]);
}
