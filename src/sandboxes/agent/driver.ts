import { writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { TerminalSize } from '../../channels/command-fields.js';
import type { SignalName } from '../../channels/process/action.js';
import { logFailure } from '../../shared/background-failure.js';
import { hasCode } from '../../shared/errors.js';
import { MiB } from '../../shared/limits.js';
import { type StreamName, streamNames } from '../../shared/observation.js';
import { readState, syncToDisk } from '../../stores/private-file.js';
import type { ProviderFeature } from '../driver.js';
import type { OutputStats } from '../output/output.js';
import { hasOpenInput, type ProcessSpec } from '../process-spec.js';
import type { ProcessEnd, ProcessState } from '../process-state.js';
import type { ProcessFolder } from '../state/process-folder.js';
import { whyStopped } from '../state/stop-reason.js';
import type { AgentConnection } from './connection.js';
import { ProcessMirror } from './process-mirror.js';
import { AgentSandboxDriver } from './sandbox-driver.js';
import { sendStart } from './start.js';
import { TimeLimits } from './time-limits.js';

const RECONNECT_AFTER_MS = 250;

/** One attempt to mirror a running process. */
interface Following {
  mirror: ProcessMirror;
  /** Resolves with the session once the agent is known to have the process, and with undefined otherwise. */
  found: Promise<AgentConnection | undefined>;
  isKillSent?: boolean;
}

/** This worker's own start of a process. */
interface Starting {
  agent: AgentConnection;
  /** Resolves if the start has reached the agent. */
  sent: Promise<void>;
  /** Resolves once the start's stream is open or, for a process that takes input, once the agent has the process. */
  mayMirror: Promise<void>;
}

/**
 * The part of `SandboxDriver` for every provider whose sandboxes run the agent (src/guest/). A provider only makes the
 * container, opens its byte stream and destroys it.
 *
 * The worker claims a process's name on its own disk, for one run of the agent, and then sends the start. The agent
 * runs the process and keeps its output, whether or not a worker is attached. A `ProcessMirror` copies the output and
 * the exit record into the process's folder. Any call about a running process starts a mirror if there is none.
 */
export abstract class AgentDriver extends AgentSandboxDriver {
  abstract readonly features: ProviderFeature[];
  /** Keyed by `id.name`. */
  readonly #following = new Map<string, Following>();
  /** When each process was first sent a kill, keyed by `id.name`. */
  readonly #firstKillAt = new Map<string, number>();
  readonly #timeLimits = new TimeLimits();

  async launch(id: string, name: string, spec: ProcessSpec): Promise<void> {
    const agent = await this.agent(id);
    const manifest = this.requireManifest(id);
    const folder = await this.makeProcessFolder(id, name, spec);
    for (const stream of streamNames) writeFileSync(folder.file(stream), '', { mode: 0o600, flag: 'a' });
    if (spec.timeoutMs) this.#timeLimits.record(folder, spec.timeoutMs, spec.lingers);
    if (!folder.claim({ bootId: agent.bootId })) return;
    this.#timeLimits.start(folder);
    const synced = syncToDisk(dirname(folder.marker));
    const sent = synced.then(() => sendStart(agent, manifest, name, spec));
    // Asking for the output right behind the start saves a round trip. Input cannot be sent that early.
    const mayMirror = hasOpenInput(spec) ? sent : synced;
    await this.#follow(id, name, { agent, sent, mayMirror }).found;
    await sent;
    // Sending large inputs does not count against the limit.
    this.#timeLimits.reset(folder);
    this.#timeLimits.start(folder);
  }

  /** A process counts as running while its agent cannot be reached, since it may be. */
  async processState(id: string, name: string): Promise<ProcessState> {
    const folder = this.processFolder(id, name);
    const owner = folder.owner();
    if (owner === undefined) return 'unused';
    if (owner === 'tombstone') return 'fenced';
    const mirror = this.#ifRunning(id, name)?.mirror;
    if (!mirror || this.#isOnlyLingering(folder, mirror)) this.#timeLimits.reset(folder);
    // The grace period lets a ping find a dead session first, which restarts the time limit's clock.
    else if (this.#timeLimits.isOverdue(folder, 2 * this.killWithinMs(id))) {
      if (!mirror.hasTreeEnded) folder.recordStop('timeout');
      await this.killTree(id, name);
    }
    return mirror ? 'running' : 'ended';
  }

  /** A worker can die between claiming a name and sending the start, so this asks the agent about a claimed name. */
  override async fence(id: string, name: string): Promise<boolean> {
    await this.#ifRunning(id, name)?.found;
    return super.fence(id, name);
  }

  async killTree(id: string, name: string): Promise<boolean> {
    const key = `${id}.${name}`;
    const following = this.#ifRunning(id, name);
    if (!following) {
      this.#firstKillAt.delete(key);
      return true;
    }
    if (!following.isKillSent)
      following.found.then((agent) => agent?.call({ type: 'kill', name })).catch(() => {});
    following.isKillSent = true;
    if (this.isSuspended(id)) this.#firstKillAt.delete(key);
    const firstKillAt = this.#firstKillAt.get(key) ?? performance.now();
    this.#firstKillAt.set(key, firstKillAt);
    // If the kill is overdue, stop the whole container: its agent may be stuck, or lying. An agent that has
    // reported the end gets longer, because it may still be sending output.
    const allowedMs = following.mirror.hasTreeEnded ? 10 * this.answerWithinMs : this.killWithinMs(id);
    if (performance.now() - firstKillAt > allowedMs) {
      this.#firstKillAt.delete(key);
      await this.stopAgent(id).catch(logFailure("Stopping a sandbox's agent"));
    }
    return false;
  }

  override async readEnd(id: string, name: string): Promise<ProcessEnd> {
    const folder = this.processFolder(id, name);
    if (folder.owner() === 'tombstone')
      return { kind: 'not_started', reason: 'its start did not reach the sandbox' };
    const unsaved = this.#following.get(`${id}.${name}`)?.mirror.end;
    if (unsaved?.kind !== 'exited') return unsaved ?? super.readEnd(id, name);
    return { ...unsaved, stoppedFor: whyStopped(unsaved, folder.stopReason()) };
  }

  async programExitCode(id: string, name: string): Promise<number | undefined> {
    return this.#ifRunning(id, name)?.mirror.programExitCode;
  }

  async listCommands(id: string, name: string): Promise<string[]> {
    const agent = await this.#ifRunning(id, name)?.found;
    return (await agent?.call({ type: 'commands', name }).catch(() => [])) ?? [];
  }

  async signal(id: string, name: string, signal: SignalName): Promise<void> {
    await (await this.#agentOfRunning(id, name))?.call({ type: 'signal', name, signal });
  }

  async resize(id: string, name: string, size: TerminalSize): Promise<void> {
    await (await this.#agentOfRunning(id, name))?.call({ type: 'resize', name, size });
  }

  override statOutput(id: string, name: string, stream: StreamName): Promise<OutputStats> {
    this.#ifRunning(id, name);
    return super.statOutput(id, name, stream);
  }

  /**
   * Removes the folder before the agent forgets the process. In the other order, a crash could leave a folder whose
   * process the agent does not know, which means that it never started.
   */
  override async removeProcess(id: string, name: string): Promise<void> {
    await super.removeProcess(id, name);
    if (typeof this.processFolder(id, name).owner() !== 'object') return;
    // The agent's copy is only a waste of space by now, so nothing waits for its removal.
    this.agent(id)
      .then((agent) => agent.call({ type: 'forget', name }))
      .catch(() => {});
  }

  override async remove(id: string): Promise<void> {
    await super.remove(id);
    for (const key of this.#following.keys()) if (key.startsWith(`${id}.`)) this.#following.delete(key);
  }

  /** How long an agent may take over a kill before it is stopped. The worker sends a kill twice this long after a time limit. */
  protected killWithinMs(_id: string): number {
    return this.answerWithinMs;
  }

  /** Whether the worker itself is keeping the agent from running. That time does not count against a kill. */
  protected isSuspended(_id: string): boolean {
    return false;
  }

  /** The end to record for each process that was still running when its sandbox's agent stopped. */
  protected endWithAgent(_id: string): ProcessEnd {
    return { kind: 'lost', cause: 'Its container stopped, as in a reboot.' };
  }

  /** Whether an agent that cannot be reached is certainly not running, so that its processes have ended. */
  protected async isAgentStopped(_id: string): Promise<boolean> {
    return false;
  }

  protected async readExit(id: string, name: string): Promise<ProcessEnd> {
    return readState<ProcessEnd>(this.processFolder(id, name).file('exit')) ?? { kind: 'lost' };
  }

  protected async announceInput(id: string, name: string): Promise<void> {
    this.#ifRunning(id, name)?.mirror.announceInput();
  }

  protected async cleanUpAfter(id: string, name: string): Promise<void> {
    this.#following.delete(`${id}.${name}`);
  }

  /** Whether the time limit no longer applies: the program has exited, and its children are allowed to run on. */
  #isOnlyLingering(folder: ProcessFolder, mirror: ProcessMirror): boolean {
    return mirror.programExitCode !== undefined && this.#timeLimits.sparesChildren(folder);
  }

  /** Undefined if the process has ended. Throws if the agent cannot be reached. */
  async #agentOfRunning(id: string, name: string): Promise<AgentConnection | undefined> {
    await this.#ifRunning(id, name)?.found;
    return this.#ifRunning(id, name) && this.agent(id);
  }

  /** Returns the mirror of a process that may be running, and starts one if need be. */
  #ifRunning(id: string, name: string): Following | undefined {
    const following = this.#following.get(`${id}.${name}`);
    if (following) return following.mirror.end ? undefined : following;
    const folder = this.processFolder(id, name);
    const mayRun = typeof folder.owner() === 'object' && folder.exists() && !folder.hasExit();
    return mayRun ? this.#follow(id, name) : undefined;
  }

  #follow(id: string, name: string, starting?: Starting): Following {
    const key = `${id}.${name}`;
    const folder = this.processFolder(id, name);
    const mirror = new ProcessMirror(folder, name, this.requireManifest(id).limits.outputMb.value * MiB);
    const find = (): Promise<AgentConnection | undefined> => this.#find(id, name, folder, mirror);
    const finding = starting ? starting.sent.then(() => starting.agent, find) : find();
    const mirroring = starting?.mayMirror.then(() => mirror.run(starting.agent));
    mirroring?.catch(() => {});
    const following = { mirror, found: finding.catch(() => undefined) };
    this.#following.set(key, following);
    void finding
      .then((agent) => agent && (mirroring ?? mirror.run(agent)))
      .catch(() => sleep(RECONNECT_AFTER_MS, undefined, { ref: false }))
      .then(() => {
        if (mirror.end || this.#isOnlyLingering(folder, mirror) || !folder.exists())
          this.#timeLimits.reset(folder);
        const isEndOnlyInMemory = mirror.end && folder.exists() && !folder.hasExit();
        if (this.#following.get(key) === following && !isEndOnlyInMemory) this.#following.delete(key);
      });
    return following;
  }

  /** Returns the session with the agent that has the process. If there is no such agent, records what that means. */
  async #find(
    id: string,
    name: string,
    folder: ProcessFolder,
    mirror: ProcessMirror,
  ): Promise<AgentConnection | undefined> {
    let agent: AgentConnection;
    try {
      agent = await this.agent(id);
    } catch (error) {
      // A workload that is root could gain time by breaking each session.
      if (!this.features.includes('root')) this.#timeLimits.reset(folder);
      if (!hasCode(error, 'sandbox_lost') && !(await this.isAgentStopped(id))) throw error;
      return void mirror.finish(this.endWithAgent(id));
    }
    const owner = folder.owner();
    if (typeof owner !== 'object' || owner.bootId !== agent.bootId)
      return void mirror.finish(this.endWithAgent(id));
    this.#timeLimits.start(folder);
    if (await agent.call({ type: 'has', name })) return agent;
    folder.replaceWithTombstone();
    return undefined;
  }
}
