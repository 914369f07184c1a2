import { existsSync } from 'node:fs';
import { join } from 'node:path';
import type { Duplex } from 'node:stream';
import type { AgentSettings } from '../../guest/protocol/messages.js';
import { logFailure } from '../../shared/background-failure.js';
import type { Manifest } from '../../shared/record.js';
import { readOrCreateState, writeState } from '../../stores/private-file.js';
import type { Accept, Listener, NetworkHandler, NetworkListener } from '../connections.js';
import { sandboxLost } from '../errors.js';
import { StateFolderDriver } from '../state/driver.js';
import type { ToolRun, ToolSpec } from '../tool-run.js';
import { AgentConnection, AgentSilent } from './connection.js';
import { AgentNetworks } from './network.js';
import { runTool } from './tool.js';
import { newAgentKey, variablesFor } from './variables.js';

/** The sandbox-wide half of `AgentDriver`: one session with each sandbox's agent, and the calls that need only that. */
export abstract class AgentSandboxDriver extends StateFolderDriver {
  /** An agent that takes longer to answer, or to carry out a kill, is stopped. */
  protected readonly answerWithinMs: number = 60_000;
  /** An agent that is root runs a tool with `overridePermissions` as root. */
  protected readonly isAgentRoot: boolean = true;
  readonly #connections = new Map<string, Promise<AgentConnection>>();
  readonly #networks = new AgentNetworks(
    async (id) => (await this.agent(id)).session,
    (id) => this.socketFolderOf(id),
  );

  /**
   * Opens the byte stream to a sandbox's agent. It throws `sandbox_lost` only if the sandbox is certainly gone, with
   * every process. It runs under the sandbox's lock.
   */
  protected abstract openStream(id: string): Promise<Duplex>;
  /** Kills the agent from outside, and so every process of the sandbox. */
  protected abstract stopAgent(id: string): Promise<void>;

  async tool(id: string, spec: ToolSpec): Promise<ToolRun> {
    const isRoot = this.isAgentRoot && spec.overridePermissions === true;
    return { ...runTool(await this.agent(id), spec), isRoot };
  }

  listen(id: string, port: number, accept: Accept): Promise<Listener> {
    return this.#networks.listen(id, port, accept);
  }

  joinNetwork(id: string, handler: NetworkHandler): Promise<NetworkListener> {
    return this.#networks.join(id, handler);
  }

  dial(id: string, port: number): Promise<Duplex> {
    return this.#networks.dial(id, port);
  }

  override async remove(id: string): Promise<void> {
    await super.remove(id);
    this.disconnect(id);
  }

  /** The worker's folder that a sandbox has as `SOCKET_FOLDER`. Only a sandbox on the worker's machine can have one. */
  protected socketFolderOf(_id: string): string | undefined {
    return undefined;
  }

  /** Returns the session with a sandbox's agent, and begins one if there is none. */
  protected agent(id: string): Promise<AgentConnection> {
    const existing = this.#connections.get(id);
    if (existing) return existing;
    const connecting = this.#connect(id);
    const forget = (): boolean => this.#connections.get(id) === connecting && this.#connections.delete(id);
    this.#connections.set(id, connecting);
    connecting.then((connection) => connection.closed.then(forget), forget);
    return connecting;
  }

  /** Closes the session with a sandbox's agent. The next call begins another. */
  protected disconnect(id: string): void {
    this.#connections.get(id)?.then(
      (connection) => connection.close(),
      () => {},
    );
    this.#connections.delete(id);
  }

  /** The variables of a sandbox's container. */
  protected agentVariables(
    id: string,
    limits: Manifest['limits'],
    more?: Partial<AgentSettings>,
  ): Record<string, string> {
    return variablesFor(this.agentKeyOf(id), limits, more);
  }

  /** Records a session key that the agent already has, as in a warm pod or a restored VM. */
  protected setAgentKey(id: string, key: string): void {
    writeState(this.#keyFile(id), { key });
  }

  async #connect(id: string, isLastTry = false): Promise<AgentConnection> {
    const { key, transport } = await this.locks.take(id, async () => {
      if (!existsSync(this.folderOf(id))) throw sandboxLost(id);
      return { key: this.agentKeyOf(id), transport: await this.openStream(id) };
    });
    try {
      return await AgentConnection.open(transport, key, this.answerWithinMs, (stream) =>
        this.#networks.serve(id, stream),
      );
    } catch (error) {
      transport.destroy();
      if (!(error instanceof AgentSilent)) throw error;
      // A dead worker's last bytes can arrive after the greeting, and break the session.
      if (!isLastTry) return this.#connect(id, true);
      // Stop the sandbox, because a silent agent enforces neither time limits nor the disk limit.
      await this.stopAgent(id).catch(logFailure("Stopping a sandbox's silent agent"));
      throw error;
    }
  }

  protected agentKeyOf(id: string): string {
    const create = (): { key: string } => ({ key: newAgentKey() });
    return readOrCreateState(this.#keyFile(id), create).key;
  }

  #keyFile(id: string): string {
    return join(this.folderOf(id), 'agent.json');
  }
}
