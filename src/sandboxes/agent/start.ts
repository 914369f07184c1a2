import { createHash } from 'node:crypto';
import { pipeline } from 'node:stream/promises';
import { type StartRequest, UTILITIES, type WatchedLimits } from '../../guest/protocol/messages.js';
import { MiB } from '../../shared/limits.js';
import type { Manifest } from '../../shared/record.js';
import { contentOf } from '../content.js';
import { INPUTS, ownFiles, programLines } from '../launcher.js';
import { hasOpenInput, limitsWithin, type ProcessSpec } from '../process-spec.js';
import type { AgentConnection } from './connection.js';
import { defaultLines } from './defaults.js';
import { withJavaTrust } from './network-trust.js';

type SandboxLimits = Pick<Manifest, 'limits' | 'sharesLimits'>;

/** The limits that the manifest leaves to the agent. */
function watchedLimits(manifest: SandboxLimits, { budget }: ProcessSpec): WatchedLimits {
  const { cpu, memoryMb, pids } = limitsWithin(manifest, budget);
  return {
    cores: cpu.enforcedBy === 'affinity' ? cpu.value : undefined,
    // Also under a cgroup, whose limit includes an allowance for the agent.
    memoryBytes: memoryMb.value * MiB,
    pids: pids.enforcedBy === 'watchdog' ? pids.value : undefined,
  };
}

/** Sends a process's script and files to the agent, and resolves once the agent has taken the process's name. */
export async function sendStart(
  agent: AgentConnection,
  manifest: SandboxLimits,
  name: string,
  spec: ProcessSpec,
): Promise<void> {
  // The folder's name is short, because a shell puts it in its error messages.
  const folder = createHash('sha256').update(name).digest('hex').slice(0, 12);
  const java = withJavaTrust(spec);
  // The braces make the shell read the whole script before it replaces its standard input.
  const script = contentOf(
    [
      '{ exec <&3 3<&-',
      ...defaultLines(spec),
      ...java.lines,
      ...programLines(java.spec, `${INPUTS}/${folder}`, UTILITIES),
      'exit; }\n',
    ].join('\n'),
  );
  const files = [
    ...Object.entries(spec.setup?.files ?? {}),
    ...Object.entries(ownFiles(spec)).map(([file, content]) => [`${folder}/${file}`, content] as const),
  ];
  const request: StartRequest = {
    type: 'start',
    name,
    folder,
    scriptBytes: script.bytes,
    files: files.map(([path, { bytes }]) => ({ path, bytes })),
    isUtility: 'utility' in spec.program,
    hasOpenInput: hasOpenInput(spec),
    terminal: spec.terminal,
    timeoutMs: spec.timeoutMs,
    lingers: spec.lingers,
    limits: watchedLimits(manifest, spec),
  };
  const stream = agent.open(request).resume();
  await pipeline(async function* () {
    for (const content of [script, ...files.map(([, file]) => file)]) yield* await content.open();
  }, stream);
  await stream.reply;
}
