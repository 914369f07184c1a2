import { setTimeout as sleep } from 'node:timers/promises';
import type { ExecCommandArgs } from '@openai/agents/sandbox';
import { streamNames } from '../../../shared/observation.js';
import { CUT_MARK, formatSeconds, shorten } from '../../../shared/text.js';
import type { Environment } from '../../environment.js';
import { resultOf, textSink } from '../../execute.js';
import { followOutput } from '../../follow-output.js';
import type { ObservationOf } from '../../results.js';
import type { Writ } from '../../writ.js';

const CHARACTERS_PER_TOKEN = 4;
const KEPT_CHARACTERS = 400_000;
const DEFAULT_MAX_TOKENS = 10_000;
/** Node fires a timer immediately if its delay is longer than this. */
const MAX_TIMER_MS = 2 ** 31 - 1;

/** A running command, which the model may poll several times before it ends. */
export class Command {
  isOver = false;
  readonly #operationId = crypto.randomUUID();
  readonly #stop = new AbortController();
  readonly #isTerminal: boolean;
  readonly #ended: Promise<Omit<ObservationOf<'shell'>, 'result'> & { exitCode?: number | null }>;
  readonly #started: ReturnType<Environment['run']>;
  #unread = '';

  constructor(
    writ: Writ,
    private readonly environment: Environment,
    private readonly sessionId: number,
    { cmd, shell, workdir: cwd, tty = false }: ExecCommandArgs,
    env?: Record<string, string>,
  ) {
    const operationId = this.#operationId;
    const onOutput = (text: string): void => {
      this.#unread = shorten(this.#unread + text, KEPT_CHARACTERS, CUT_MARK);
    };
    const mode = tty ? { tty, background: true } : { onOutput };
    this.#isTerminal = tty;
    this.#started = environment.run(shell ? [shell, '-c', cmd] : cmd, {
      ...mode,
      operationId,
      operationIdGenerated: true,
      cwd,
      env,
      signal: this.#stop.signal,
    });
    this.#ended = this.#started.then(async (observation) => {
      if (!tty || observation.error) return { ...observation, exitCode: observation.result?.exitCode };
      const last = await followOutput(writ.api, operationId, { ...textSink(onOutput), background: true });
      return { ...last, exitCode: last.background?.exitCode };
    });
    // Avoid an unhandled rejection. The next `poll` throws the error.
    this.#ended.catch(() => {});
  }

  /**
   * Sends input to the command. Without a terminal, only Ctrl-C is accepted. Returns a message for the model
   * if the input is refused.
   */
  async writeInput(input: string): Promise<string | undefined> {
    if (this.#isTerminal) {
      await this.#started;
      const written = await this.environment.execute('process', {
        op: 'write',
        operationId: this.#operationId,
        input,
      });
      if (written.error?.code !== 'process_closed') resultOf(written);
    } else if (input === '\u0003') this.#stop.abort();
    else return 'This command takes no input. Start it again with tty=true.';
    return undefined;
  }

  /**
   * Waits up to `waitMs`, and returns text for the model: the command's state and its output since the last
   * poll.
   */
  async poll(waitMs: number, tokens = DEFAULT_MAX_TOKENS): Promise<string> {
    const began = Date.now();
    const waited = new AbortController();
    const pause = sleep(Math.min(waitMs, MAX_TIMER_MS), undefined, { signal: waited.signal });
    const end = await Promise.race([this.#ended, pause]).finally(() => waited.abort());
    const output = shorten(this.#unread, tokens * CHARACTERS_PER_TOKEN, CUT_MARK);
    this.#unread = '';
    this.isOver = end !== undefined;
    return [
      `Wall time: ${formatSeconds(Date.now() - began)}`,
      !end && `Process running with session ID ${this.sessionId}`,
      typeof end?.exitCode === 'number' && `Process exited with code ${end.exitCode}`,
      end?.error &&
        end.error.code !== 'exit_nonzero' &&
        `Writ: ${end.status}, ${end.error.code}: ${end.error.message}`,
      ...(end?.blocked ?? []).map(({ host, reason, detail }) =>
        [`Writ blocked a request to ${host} (${reason})`, detail].filter(Boolean).join(': '),
      ),
      ...(end?.warnings ?? []).map((warning) => `Writ: ${warning}`),
      streamNames.some((name) => end?.background?.[name]?.masked) &&
        'Writ: A secret in the output was masked: it was replaced with *.',
      `Output:\n${output}`,
    ]
      .filter(Boolean)
      .join('\n');
  }
}
