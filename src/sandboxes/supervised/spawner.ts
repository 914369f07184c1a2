import { type ChildProcess, fork } from 'node:child_process';

export interface Launch {
  argv: string[];
  cwd: string;
  env: Record<string, string | undefined>;
  /** From stdout on. The program reads a `text`. */
  descriptors: ('pipe' | { file: string; flags: 'a' | 'w' } | { text: string })[];
}

/** Starting a program copies its parent's page tables, which for a worker costs more than a sandbox. So a small process does it. */
class Spawner {
  readonly #waiting = new Map<number, (complaint: string) => void>();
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
      .on('message', ({ id, complaint }: { id: number; complaint: string }) => this.#answer(id, complaint))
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

  #answer(id: number, complaint: string): void {
    this.#waiting.get(id)?.(complaint);
    this.#waiting.delete(id);
    if (this.#waiting.size === 0) this.#helper.channel?.unref();
  }
}

let spawner: Spawner | undefined;

/** The program outlives this process. Once it has ended, or has written to a piped stdout, this gives its piped stderr. */
export function launchDetached(launch: Launch): Promise<string> {
  if (!spawner || spawner.isGone) spawner = new Spawner();
  return spawner.launch(launch);
}
