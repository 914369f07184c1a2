import { existsSync, readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { handleOn } from './environments.js';
import { processesOfVm } from './microvm.js';
import { eventually, processesWith, uniqueSeconds } from './processes.js';

/**
 * The processes of a stack's workloads that have `text` in their command line, as the host sees them.
 *
 * The host cannot see into a VM. So each ready environment is asked, and any other VM counts as a whole: for as long as
 * it runs, if its request has `text`.
 */
export async function workloadsWith(stack, text) {
  const vms = stack.sandboxes().filter((id) => processesOfVm(id).length > 0);
  if (vms.length === 0) return processesWith(text);
  const found = [];
  for (const { environmentId, state } of await stack.client.listEnvironments()) {
    if (state !== 'ready') continue;
    const listed = await handleOn(stack, environmentId).sh('ps -eo args');
    found.push(...listed.split('\n').filter((line) => line.includes(text)));
  }
  for (const { operationId } of await stack.client.list()) {
    const { request, placement, status } = await stack.client.record(operationId);
    const { environmentId, sandboxId } = placement;
    if (!JSON.stringify(request).includes(text)) continue;
    if (environmentId && (await stack.client.environment(environmentId)).state === 'ready') continue;
    const id = JSON.stringify(request.expectedEvidence ?? []).includes(text)
      ? `${sandboxId}-view`
      : sandboxId;
    // The VM of a finished operation is stopped just after the Observation is sent.
    if (status !== 'running') await eventually('the VM to stop', () => processesOfVm(id).length === 0);
    found.push(...processesOfVm(id));
  }
  return found;
}

const VM_PAUSE_SECONDS = 15;

/**
 * A command to wait for, and `end`, which ends it without Writ's help and resolves once its shell has exited. The host
 * cannot reach a VM's processes, so there the command is short, and `end` waits it out.
 */
export function pauseOn(setup) {
  if (setup === 'microvm')
    return { command: `sleep ${VM_PAUSE_SECONDS}`, end: () => sleep(2000 * VM_PAUSE_SECONDS) };
  const seconds = uniqueSeconds(600);
  return {
    command: `sleep ${seconds}`,
    async end() {
      const [sleeper] = processesWith(seconds);
      const shellPid = /^PPid:\t(\d+)/m.exec(readFileSync(`/proc/${sleeper}/status`, 'utf8'))[1];
      process.kill(sleeper, 'SIGKILL');
      await eventually('its shell to exit', () => !existsSync(`/proc/${shellPid}`));
    },
  };
}
