import { type ChildProcess, fork } from 'node:child_process';
import type { Argv } from '../argv.js';

export interface Launch {
  argv: Argv;
  cwd: string;
  env: Record<string, string | undefined>;
  /** If true, stdin is a pipe that closes when this process ends. */
  keepsStdin?: boolean;
  /**
   * The program's file descriptors, starting at stdout. For a `text`, the program gets a pipe to read the text
   * from.
   */
  descriptors: ('pipe' | { file: string; flags: 'a' | 'w' } | { text: string })[];
}

/**
 * A small helper process that starts programs for the worker. A fork copies the parent's page tables, which for a
 * large worker takes longer than creating a sandbox.
 */
class Spawner {
  readonly #waiting = new Map<number, (errorText: string) => void>();
  readonly #helper: ChildProcess;
  #launches = 0;
  isGone = false;

  constructor() {
    const end = (): void => {
      this.isGone = true;
      for (const id of [...this.#waiting.keys()]) this.#answer(id, "Writ's helper process has ended");
    };
    this.#helper = fork(new URL('./spawner-main.cjs', import.meta.url), {
      cwd: '/',
      env: {},
      execArgv: [],
      detached: true,
      stdio: ['ignore', 'ignore', 'ignore', 'ipc'],
    })
      .on('message', ({ id, errorText }: { id: number; errorText: string }) => this.#answer(id, errorText))
      .on('error', end)
      .on('disconnect', end);
    this.#helper.unref();
  }

  launch(launch: Launch): Promise<string> {
    const id = ++this.#launches;
    return new Promise((resolve) => {
      this.#waiting.set(id, resolve);
      this.#helper.channel?.ref();
      this.#helper.send({ id, launch });
    });
  }

  #answer(id: number, errorText: string): void {
    this.#waiting.get(id)?.(errorText);
    this.#waiting.delete(id);
    if (this.#waiting.size === 0) this.#helper.channel?.unref();
  }
}

let spawner: Spawner | undefined;

/**
 * Starts a program that outlives this process. Resolves with the program's piped stderr once the program has
 * exited or has written to a piped stdout.
 */
export function launchDetached(launch: Launch): Promise<string> {
  if (!spawner || spawner.isGone) spawner = new Spawner();
  return spawner.launch(launch);
}
