import type { Ora } from 'ora';
import type { Observation } from '../shared/observation.js';
import { oneLine } from '../shared/text.js';

const SPINNER_AFTER_MS = 300;
const LINE_AFTER_MS = 3000;

/**
 * Whether stderr can show a spinner. A terminal can have zero columns, as under `script` or `docker exec -t`,
 * and the spinner library would then loop for ever clearing lines.
 */
const canSpin = (): boolean => process.stderr.isTTY && process.stderr.columns > 0;

/** Shows on stderr what a command is waiting for: a spinner on a terminal, or else an occasional line. */
export class Progress {
  #message?: string;
  #printed?: string;
  #timer?: NodeJS.Timeout;
  #spinner?: Ora;

  show(message: string): void {
    this.#message = oneLine(message, 400);
    if (this.#spinner) this.#spinner.text = this.#message;
    else this.#timer ??= setTimeout(() => this.#draw(), canSpin() ? SPINNER_AFTER_MS : LINE_AFTER_MS);
  }

  showOperation({ progress, phase }: Observation): void {
    this.show(progress ?? `Running: ${phase}`);
  }

  clear(): void {
    clearTimeout(this.#timer);
    this.#spinner?.stop();
    this.#message = this.#timer = this.#spinner = undefined;
  }

  async #draw(): Promise<void> {
    this.#timer = undefined;
    if (canSpin()) {
      const { default: ora } = await import('ora');
      if (this.#message) this.#spinner ??= ora({ text: this.#message, discardStdin: false }).start();
    } else if (this.#message !== this.#printed) {
      this.#printed = this.#message;
      process.stderr.write(`writ: ${this.#message}\n`);
    }
  }
}

export async function withProgress<T>(work: (progress: Progress) => Promise<T>): Promise<T> {
  const progress = new Progress();
  try {
    return await work(progress);
  } finally {
    progress.clear();
  }
}
