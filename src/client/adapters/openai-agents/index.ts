import {
  cloneManifest,
  isNoopSnapshotSpec,
  type Manifest,
  type ManifestInput,
  normalizeSandboxClientCreateArgs,
  type SandboxClient,
  type SandboxClientCreateArgs,
} from '@openai/agents/sandbox';
import type { EnvironmentDraft, RequestFields } from '../../../request/drafts.js';
import type { Environment } from '../../environment.js';
import type { Writ } from '../../writ.js';
import { assertSupported, unsupported } from './entries.js';
import { WritSandboxSession, type WritSessionState } from './session.js';

/** The snapshot setting that the Agents SDK passes when the user has set none. */
const SDK_DEFAULT_SNAPSHOT = JSON.stringify({ type: 'local' });

export interface WritSandboxOptions
  extends Pick<RequestFields, 'resourceBudget' | 'timeoutMs' | 'identity'>,
    Pick<Environment['defaults'], 'onApproval'> {
  /** The settings of each session's environment. By default, it has an empty workspace and no network. */
  environment?: Omit<EnvironmentDraft, 'id'>;
}

/** A sandbox client for the OpenAI Agents SDK. Each session gets its own persistent environment. */
export class WritSandboxClient implements SandboxClient<Record<string, unknown>, WritSessionState> {
  readonly backendId = 'writ';
  readonly supportsDefaultOptions = true;

  constructor(
    private readonly writ: Writ,
    private readonly options: WritSandboxOptions = {},
  ) {}

  async create(
    args?: SandboxClientCreateArgs | Manifest,
    runOptions?: Record<string, unknown>,
  ): Promise<WritSandboxSession> {
    const { manifest, snapshot, options } = normalizeSandboxClientCreateArgs(args, runOptions);
    if (Object.keys(options ?? {}).length > 0)
      throw unsupported('options of a run; give them to WritSandboxClient');
    if (snapshot && !isNoopSnapshotSpec(snapshot) && JSON.stringify(snapshot) !== SDK_DEFAULT_SNAPSHOT)
      throw unsupported("the SDK's snapshots; it saves the workspace itself");
    assertSupported(manifest);
    const session = await this.#open(manifest, this.options.environment);
    await session.applyManifest(manifest).catch(async (error) => {
      await session.close();
      throw error;
    });
    return session;
  }

  /** Reattaches to the session's environment or, if that has ended, creates a new one from its snapshot. */
  async resume({ manifest, environmentId }: WritSessionState): Promise<WritSandboxSession> {
    const { state, snapshot } = await this.writ.api.environment(environmentId);
    if (state === 'ready') return this.#attach(manifest, environmentId);
    if (!snapshot) throw unsupported(`resuming ${environmentId}, which is ${state} and has saved nothing`);
    const { environment } = this.options;
    return this.#open(manifest, {
      ...environment,
      workspace: { snapshot, readOnly: environment?.workspace?.readOnly },
    });
  }

  async serializeSessionState({ environmentId }: WritSessionState): Promise<Record<string, unknown>> {
    return { environmentId };
  }

  async deserializeSessionState({
    environmentId,
    manifest,
  }: Record<string, unknown>): Promise<WritSessionState> {
    return { environmentId: String(environmentId), manifest: cloneManifest(manifest as ManifestInput) };
  }

  async #open(manifest: Manifest, environment?: EnvironmentDraft): Promise<WritSandboxSession> {
    const { resourceBudget, identity, onApproval } = this.options;
    const { id } = await this.writ.createEnvironment(environment, { resourceBudget, identity, onApproval });
    return this.#attach(manifest, id);
  }

  /**
   * Creates a session for an existing environment. Every action gets this client's network setting, so a
   * stored session state that names an environment with more network access does not gain that access.
   */
  async #attach(manifest: Manifest, environmentId: string): Promise<WritSandboxSession> {
    const {
      environment: { network = { mode: 'none' as const } } = {},
      identity,
      timeoutMs,
      onApproval,
    } = this.options;
    const environment = await this.writ.environment(environmentId, {
      network,
      identity,
      timeoutMs,
      onApproval,
    });
    return new WritSandboxSession(this.writ, environment, {
      manifest,
      environmentId,
      environment: await manifest.resolveEnvironment(),
    });
  }
}
