import type { Duplex } from 'node:stream';
import { createSecureContext, type SecureContext } from 'node:tls';
import type { Destination } from '../channels/define-action.js';
import type { Budget } from '../request/environment.js';
import type { NetworkAccess } from '../request/network-access.js';
import type { Listener, NetworkListener, ProcessSelector } from '../sandboxes/connections.js';
import type { ProcessSetup } from '../sandboxes/process-spec.js';
import type { Sandbox } from '../sandboxes/provider.js';
import type { ProgressOptions } from '../sandboxes/sandbox-spec.js';
import { certificatesIn } from '../shared/certificates.js';
import type { EgressEvent } from '../shared/network/events.js';
import { Repositories } from '../shared/network/intent.js';
import { portOf } from '../shared/network/rule.js';
import type { Target } from '../shared/network/targets.js';
import type { KnownSecrets } from '../shared/secrets/known-secrets.js';
import type { Ledger } from '../stores/ledger/ledger.js';
import type { Operation } from '../stores/ledger/operations/operation.js';
import type { Secrets } from '../stores/secrets.js';
import type { EgressDependencies } from './allowed-request.js';
import { Broker } from './broker.js';
import { CertificateAuthority } from './certificate-authority.js';
import { clientSetup, PROXY_PORT, trustSetup } from './client-setup.js';
import { Dialer, type DialerDependencies } from './dialer.js';
import { EgressClient } from './egress-client.js';
import { EventLog } from './event-log.js';
import { Meter } from './meter.js';
import { NameAddresses } from './name-addresses.js';
import { BearerTokens } from './oauth/bearer.js';
import { Refresher } from './oauth/refresher.js';
import type { LoginDependencies } from './oauth/servers.js';
import { AptRegistry } from './packages/apt/apt-registry.js';
import { archiveFileAt } from './packages/apt/archives.js';
import { PackageCache } from './packages/cache.js';
import { ecosystems } from './packages/ecosystems.js';
import type { MirrorAddress } from './packages/mirrors.js';
import { Registry } from './packages/registry.js';
import { EgressProxy } from './proxy.js';
import { createResolver, type Resolve } from './resolver.js';
import { type Mirror, Rules } from './rules.js';
import { Session } from './session.js';
import type { EgressSettings } from './settings.js';
import { StallDetector } from './stall-detector.js';
import type { Traffic } from './traffic.js';
import { transparentHandler } from './transparent.js';
import { hostCertificates } from './trust.js';
import { Upstream } from './upstream.js';
import type { WriteGuard } from './write-guard.js';

export interface EgressOptions {
  ledger: Ledger;
  operation: Operation;
  access: NetworkAccess;
  budget: Budget;
  /** Who sends the requests, such as the action or a probe. Each network event records this. */
  by: EgressEvent['by'];
  /** The secret values to mask in responses. */
  known: KnownSecrets;
  /** Connects to a loopback port inside the sandbox. */
  dialInside(port: number): Promise<Duplex>;
  /** Set when the sender is a browser. */
  traffic?: Traffic;
  /** Runs before each allowed request is sent, and throws `Blocked` to stop the request. */
  beforeRequest?(): Promise<void>;
}

export interface NetworkOptions extends EgressOptions {
  sandbox: Sandbox;
  cancelled: AbortSignal;
  progressOptions: ProgressOptions;
  /** The processes that get this network in a persistent environment, where actions share one loopback. */
  processes?: ProcessSelector;
  /** How long the proxy's port stays bound after this network has closed, so that the next one opens quickly. */
  lingerMs?: number;
  /**
   * Records writes and blocks repeats. Absent for a request's `recovery.cancel` action, which must be able to
   * send its write even when an earlier write of the operation is in doubt.
   */
  writes?: WriteGuard;
}

/** The network access of one process in a sandbox. */
export interface Network {
  /** The variables and files that the process must be started with. */
  setup: ProcessSetup;
  /** Resolves once every connection is closed and every event is saved. */
  close(): Promise<void>;
  /** Replaces the rules for later requests. Absent where there is no proxy. */
  setAccess?(access: NetworkAccess): Promise<void>;
  /** Closes the open connections. Absent where there is no proxy. */
  disconnect?(): void;
}

/**
 * Builds network sessions: a proxy for one process in a sandbox, or an egress client for requests that Writ sends
 * itself.
 */
export class Networks {
  readonly loginDependencies: LoginDependencies;
  readonly #refresher: Refresher;
  readonly #trusted: string[];
  readonly #resolve: Resolve;
  readonly #cache: PackageCache;
  readonly #stalls = new StallDetector();
  /**
   * The number of network events, by operation key. An operation's sessions share one count, because several
   * can be open at once, such as those of a background process and of a probe.
   */
  readonly #eventCounts = new Map<string, { events: number; sessions: number }>();
  #context?: SecureContext;

  private constructor(
    private readonly settings: EgressSettings,
    private readonly secrets: Secrets,
    private readonly certificateAuthority: CertificateAuthority,
  ) {
    this.#trusted = certificatesIn([...hostCertificates(), settings.ca]);
    this.#resolve = createResolver(settings.dns);
    this.#cache = new PackageCache(settings.cache);
    this.loginDependencies = { settings, secrets, createDialer: (own) => this.#createDialer(own) };
    this.#refresher = new Refresher(this.loginDependencies);
  }

  static async create(settings: EgressSettings, secrets: Secrets): Promise<Networks> {
    return new Networks(settings, secrets, await CertificateAuthority.open(settings.authorityFile));
  }

  async open(options: NetworkOptions, addresses: MirrorAddress[]): Promise<Network> {
    const { sandbox, access, by, operation, cancelled, processes, progressOptions, lingerMs } = options;
    const { targets, registries } = this.settings;
    const mirrors = addresses.map(mirrorAt);
    const deps = this.#dependenciesFor(options, await this.#openSession(options, options.writes));
    if (cancelled.aborted) deps.session.cancel();
    cancelled.addEventListener('abort', () => deps.session.cancel(), { signal: deps.session.closed });
    const isBrowser = options.traffic !== undefined;
    const rules = new Rules(access, targets, mirrors, by === 'probe', isBrowser);
    const cached = { cache: this.#cache, tenant: operation.tenant };
    const aptMirror = mirrors.find(({ name }) => name === 'apt')?.url;
    const proxy = new EgressProxy({
      ...deps,
      rules,
      certificateAuthority: this.certificateAuthority,
      registries: {
        apt: new AptRegistry({ ...registries.apt, ...cached, mirror: aptMirror, scripts: true }),
        ...Object.fromEntries(
          mirrors.flatMap(({ name, url }) => {
            if (name === 'apt') return [];
            const registry = new Registry(ecosystems[name], {
              ...registries[name],
              ...cached,
              mirror: url,
              get scripts(): boolean {
                return rules.access.registries[name]?.scripts === true;
              },
            });
            return [[name, registry]];
          }),
        ),
      },
    });
    const handler = transparentHandler(
      proxy,
      rules,
      new NameAddresses(targets, mirrors),
      deps.session,
      processes,
    );
    // A browser sends everything to the proxy's port, and so needs no more than that.
    const listening: Promise<Listener & Partial<NetworkListener>> = isBrowser
      ? sandbox.provider.listen(sandbox.id, PROXY_PORT, handler.acceptAsProxy, progressOptions)
      : sandbox.provider.joinNetwork(sandbox.id, { ...handler, lingerMs });
    const listener = await listening.catch(async (error) => {
      await deps.session.close();
      throw error;
    });
    // The actions of a persistent environment may share one trust store, so each gets every target's certificates.
    const certificates = (): string[] =>
      this.#certificatesFor(processes ? Object.values(targets) : access.targets.map(({ target }) => target));
    return {
      // Built on demand, because a call to a server that is already running does not need it.
      get setup(): ProcessSetup {
        return clientSetup(access, mirrors, certificates());
      },
      // Close the listener first, so that the session still records what the listener reports as it closes.
      close: () => listener.close().finally(() => deps.session.close()),
      async setAccess(next) {
        rules.access = { ...next, isCapability: access.isCapability };
        await listener.refresh?.();
      },
      disconnect: () => deps.session.disconnect(),
    };
  }

  /**
   * The variables and files for trusting the proxy, without the proxy's address. This is for a process, such
   * as an interpreter, that gets its proxy settings after it has started.
   */
  trustSetup(): ProcessSetup {
    return trustSetup(this.#certificatesFor(Object.values(this.settings.targets)));
  }

  /**
   * Opens a client for the requests that Writ sends itself. A cancel does not close the client: the channel
   * stops the work, and may need the network to do so.
   */
  async openEgressClient(
    options: EgressOptions,
    destination: Destination,
    addresses: MirrorAddress[],
  ): Promise<EgressClient> {
    const rules = new Rules(
      options.access,
      this.settings.targets,
      addresses.map(mirrorAt),
      !destination.writes,
    );
    return new EgressClient(
      this.#dependenciesFor(options, await this.#openSession(options)),
      rules,
      destination,
    );
  }

  async #openSession(
    { ledger, operation, budget, by, known, traffic, beforeRequest }: EgressOptions,
    writes?: WriteGuard,
  ): Promise<Session> {
    const { revocations, egressEvents } = ledger;
    const { key, tenant, ticket } = operation;
    const used = await egressEvents.totals(key);
    const eventCount = this.#eventCounts.get(key) ?? { events: used.events, sessions: 0 };
    this.#eventCounts.set(key, eventCount);
    eventCount.sessions++;
    const eventLog = new EventLog(egressEvents, key, by, eventCount);
    const session = new Session(
      eventLog,
      new Meter(budget, eventLog, used.bytes),
      known,
      async () => {
        await beforeRequest?.();
        return revocations.hasAfterOutage(tenant, ticket.jti);
      },
      traffic,
      writes,
    );
    session.closed.addEventListener('abort', () => {
      eventCount.sessions--;
      if (eventCount.sessions === 0) this.#eventCounts.delete(key);
    });
    void session.watchForRevocation(() => revocations.watch(tenant, ticket.jti, session.closed));
    return session;
  }

  #certificatesFor(targets: Target[]): string[] {
    const ofUninspectedTargets = targets.flatMap((target) =>
      target.kind === 'http' && !target.inspect ? target.ca : [],
    );
    return certificatesIn([this.certificateAuthority.certificate, ...this.#trusted, ...ofUninspectedTargets]);
  }

  #createDialer(own: Pick<DialerDependencies, 'proxyHeaders' | 'track'>): Dialer {
    const { proxy, ownPorts } = this.settings;
    const trusted = (): SecureContext => {
      this.#context ??= createSecureContext({ ca: this.#trusted });
      return this.#context;
    };
    return new Dialer({ proxy, ownPorts, resolve: this.#resolve, trusted, ...own });
  }

  #dependenciesFor(
    { operation, known, dialInside: dial }: EgressOptions,
    session: Session,
  ): EgressDependencies {
    const { proxy, minted, stagingFolder } = this.settings;
    const dialer = this.#createDialer({
      proxyHeaders: async (): Promise<Record<string, string>> => {
        const { authorization } = await broker.headersFor(proxy);
        return authorization ? { 'proxy-authorization': authorization } : {};
      },
      track: (socket) => session.track(socket, 'outside'),
    });
    const upstream = new Upstream(dialer);
    const broker: Broker = new Broker({
      operation,
      secrets: this.secrets,
      known,
      mintingSettings: minted,
      upstream,
      closed: session.closed,
    });
    const dialInside = async (url: URL): Promise<Duplex> => {
      const socket = await dial(portOf(url));
      session.track(socket, 'outside');
      return socket;
    };
    return {
      session,
      dialer,
      upstream,
      broker,
      bearerTokens: new BearerTokens(this.#refresher, operation.identity, known, session.closed),
      stagingFolder,
      dialInside,
      repositories: new Repositories(),
      stalls: this.#stalls,
    };
  }
}

function mirrorAt({ name, url }: MirrorAddress): Mirror {
  if (name === 'apt') return { name, url, serves: (requested) => Boolean(archiveFileAt(requested, url)) };
  const { parse, queries } = ecosystems[name];
  const serves = (requested: URL): boolean => Boolean(parse(requested, url) ?? queries?.has(requested, url));
  return { name, url, serves };
}
