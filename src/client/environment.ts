import type { EnvironmentDraft, Payloads, RequestType } from '../request/drafts.js';
import type { EnvironmentView } from '../request/persistent-environment.js';
import type { Executor } from './execute.js';
import { type ActionOptions, resultOf } from './execute.js';
import { Files } from './files.js';
import type { ObservationOf } from './results.js';

type InEnvironment = ActionOptions & Pick<EnvironmentDraft, 'network'>;

export type RunOptions = InEnvironment & Omit<Payloads['shell'], 'command' | 'argv'>;

/** A lasting environment. Actions give their Observation; all else throws a WritError if it fails. */
export class Environment implements AsyncDisposable {
  readonly files: Files;
  #closing?: Promise<string | undefined>;

  constructor(
    private readonly writ: Executor,
    readonly id: string,
    readonly defaults: Pick<InEnvironment, 'identity' | 'network' | 'timeoutMs' | 'onApproval'> = {},
  ) {
    this.files = new Files(writ, (payload, options) => this.execute('files', payload, options));
  }

  /** Any action. `network` narrows the environment's. */
  execute<Type extends RequestType>(
    actionType: Type,
    actionPayload: Payloads[Type],
    options: InEnvironment = {},
  ): Promise<ObservationOf<Type>> {
    const all = { ...this.defaults, ...options };
    const { signal, onOutput, onApproval, traceparent, network, ...fields } = all;
    return this.writ.execute(
      { ...fields, actionType, actionPayload, environment: { id: this.id, network } },
      all,
    );
  }

  /** Text is a shell command. A list is a program and its arguments. */
  run(
    command: string | string[],
    options?: RunOptions & { background?: false },
  ): Promise<ObservationOf<'shell'>>;
  /** In the background it has no output yet. Follow it with the action `process`. */
  run(
    command: string | string[],
    options: RunOptions,
  ): Promise<Omit<ObservationOf<'shell'>, 'result'> & { result?: Partial<ObservationOf<'shell'>['result']> }>;
  run(
    command: string | string[],
    { cwd, env, stdin, tty, background, ...options }: RunOptions = {},
  ): Promise<ObservationOf<'shell'>> {
    const program = typeof command === 'string' ? { command } : { argv: command };
    return this.execute('shell', { ...program, cwd, env, stdin, tty, background }, options);
  }

  /** Its variables stay for the next cell. */
  code(
    language: Payloads['code']['language'],
    source: string,
    options?: InEnvironment,
  ): Promise<ObservationOf<'code'>> {
    return this.execute('code', { language, source }, options);
  }

  browser(steps: Payloads['browser']['steps'], options?: InEnvironment): Promise<ObservationOf<'browser'>> {
    return this.execute('browser', { steps }, options);
  }

  /** Gives a URI for `workspace.snapshot`. */
  async snapshot(options?: ActionOptions): Promise<string> {
    return (await this.#change({ op: 'snapshot' }, options)).snapshot as string;
  }

  async fork({ as, ...options }: ActionOptions & { as?: string } = {}): Promise<Environment> {
    return new Environment(
      this.writ,
      (await this.#change({ op: 'fork', as }, options)).environmentId,
      this.defaults,
    );
  }

  async pause(options?: ActionOptions): Promise<void> {
    await this.#change({ op: 'pause' }, options);
  }

  async resume(options?: ActionOptions): Promise<void> {
    await this.#change({ op: 'resume' }, options);
  }

  describe(): Promise<EnvironmentView> {
    return this.writ.api.environment(this.id);
  }

  /** Destroys it, and gives the URI of what its `persistence` has saved. */
  close({ discard }: { discard?: boolean } = {}): Promise<string | undefined> {
    // Only once, since another environment may take the id.
    this.#closing ??= this.#change({ op: 'destroy', discard }).then(
      ({ snapshot }) => snapshot,
      async (error) => {
        const { state, snapshot } = await this.describe().catch(() => ({}) as Partial<EnvironmentView>);
        if (state === 'destroyed') return snapshot;
        this.#closing = undefined;
        throw error;
      },
    );
    return this.#closing;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.close();
  }

  async #change(
    payload: Payloads['environment'],
    options?: ActionOptions,
  ): Promise<NonNullable<ObservationOf<'environment'>['result']>> {
    return resultOf(await this.execute('environment', payload, { ...options, network: undefined }));
  }
}
