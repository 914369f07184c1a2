import { WritError } from '../../shared/errors.js';
import { poll } from '../../shared/poll.js';
import { readIfExists } from '../../stores/private-file.js';
import type { Argv } from '../argv.js';
import type { ProcessSpec } from '../process-spec.js';
import type { ProcessState } from '../process-state.js';
import { StateFolderDriver } from '../state/driver.js';
import { launchDetached } from './spawner.js';

/** The command that starts a process's supervisor. */
export interface SupervisorCommand {
  /**
   * Must include `ProcessFolder.marker`. The worker looks for that path in a process's arguments to recognize
   * the supervisor.
   */
  argv: Argv;
  env: Record<string, string>;
}

/** Runs each process under a detached supervisor on the worker's machine, which writes to the process's folder. */
export abstract class SupervisedDriver extends StateFolderDriver {
  /**
   * Prepares what the supervisor needs, such as a cgroup or a container, and returns its command. Starts
   * nothing.
   */
  protected abstract stage(id: string, name: string, spec: ProcessSpec): Promise<SupervisorCommand>;

  async processState(id: string, name: string): Promise<ProcessState> {
    const folder = this.processFolder(id, name);
    const owner = folder.owner();
    if (owner === undefined) return 'unused';
    if (owner === 'tombstone') return 'fenced';
    return folder.hasExit() || !folder.isSupervised(owner) ? 'ended' : 'running';
  }

  /**
   * The supervisor, not the worker, claims the process's name. So a worker that crashes here cannot leave a
   * name claimed by a supervisor that never started.
   */
  async launch(id: string, name: string, spec: ProcessSpec): Promise<void> {
    const folder = await this.makeProcessFolder(id, name, spec);
    const { argv, env } = await this.stage(id, name, spec);
    const log = { file: folder.file('supervisor.log'), flags: 'a' } as const;
    let launchError: string | undefined;
    void launchDetached({ argv, env, cwd: folder.path, descriptors: [log, log] }).then((errorText) => {
      launchError = errorText;
    });
    await poll(() => launchError !== undefined || folder.owner() !== undefined);
    if (folder.owner() !== undefined) return;
    throw new WritError(
      'provision_failed',
      `The supervisor did not start (${launchError || readIfExists(log.file)?.trim()}). Run \`writ doctor\`.`,
    );
  }
}
