import { createSecureContext, type SecureContext } from 'node:tls';
import type { Aim } from '../../shared/actions/action.js';
import type { Budget } from '../../shared/environment.js';
import type { EgressEvent } from '../../shared/network/events.js';
import { Repositories } from '../../shared/network/intent.js';
import type { Reach } from '../../shared/network/reach.js';
import type { KnownSecrets } from '../../shared/secrets/known-secrets.js';
import type { Ledger } from '../../stores/ledger/ledger.js';
import type { Operation } from '../../stores/ledger/operation.js';
import type { Secrets } from '../../stores/secrets.js';
import type { Attention, Listener, ProcessSetup, Sandbox } from '../sandboxes/provider.js';
import { Authority } from './authority.js';
import { Broker } from './broker.js';
import { clientSetup, doorsOf } from './client-setup.js';
import { Dialler } from './dialler.js';
import { Meter } from './meter.js';
import { Outlet } from './outlet.js';
import { PackageCache } from './packages/cache.js';
import { ecosystems } from './packages/ecosystems.js';
import type { MirrorAddress } from './packages/mirrors.js';
import { Registry } from './packages/registry.js';
import type { WayOut } from './passage.js';
import { EgressProxy } from './proxy.js';
import { createResolver, type Resolve } from './resolver.js';
import { type Mirror, Rules } from './rules.js';
import { Session } from './session.js';
import type { EgressSettings } from './settings.js';
import { Trace } from './trace.js';
import { certificatesIn, hostCertificates } from './trust.js';
import { Upstream } from './upstream.js';

export interface EgressOrder {
  ledger: Ledger;
  operation: Operation;
  reach: Reach;
  budget: Budget;
  by: EgressEvent['by'];
  known: KnownSecrets;
}

export interface NetworkOrder extends EgressOrder {
  sandbox: Sandbox;
  cancelled: AbortSignal;
  attention: Attention;
}

export interface Network {
  /** What the process must be started with. */
  setup: ProcessSetup;
  /** Resolves once every connection is cut and every event is saved. */
  close(): Promise<void>;
}

/** Opens ways out: a proxy in a sandbox for the length of one process, or an outlet for one attempt of Writ's own. */
export class Networks {
  readonly #trusted: string[];
  readonly #resolve: Resolve;
  readonly #cache: PackageCache;
  #context?: SecureContext;

  private constructor(
    private readonly settings: EgressSettings,
    private readonly secrets: Secrets,
    private readonly authority: Authority,
  ) {
    this.#trusted = certificatesIn([...hostCertificates(), settings.ca]);
    this.#resolve = createResolver(settings.dns);
    this.#cache = new PackageCache(settings.cache);
  }

  static async create(settings: EgressSettings, secrets: Secrets): Promise<Networks> {
    return new Networks(settings, secrets, await Authority.open(settings.authorityFile));
  }

  async open(order: NetworkOrder, addresses: MirrorAddress[]): Promise<Network> {
    const { sandbox, reach, by, operation, cancelled } = order;
    const { targets, registries } = this.settings;
    const mirrors = addresses.map(mirrorAt);
    const way = this.#wayOut(order, await openSession(order));
    if (cancelled.aborted) way.session.cancel();
    cancelled.addEventListener('abort', () => way.session.cancel(), { signal: way.session.closed });
    const proxy = new EgressProxy({
      ...way,
      rules: new Rules(reach, targets, mirrors, by === 'probe'),
      authority: this.authority,
      registries: Object.fromEntries(
        mirrors.map(({ name, url }) => [
          name,
          new Registry(ecosystems[name], {
            ...registries[name],
            mirror: url,
            scripts: reach.registries[name]?.scripts === true,
            cache: this.#cache,
            tenant: operation.tenant,
          }),
        ]),
      ),
    });
    const listeners: Listener[] = [];
    const close = (): Promise<void> =>
      way.session.close().finally(() => Promise.all(listeners.map((one) => one.close())));
    try {
      for (const [port, origin] of doorsOf(reach, mirrors)) {
        listeners.push(
          await sandbox.provider.listen(
            sandbox.id,
            port,
            (socket) => proxy.accept(socket, origin),
            order.attention,
          ),
        );
      }
    } catch (error) {
      await close();
      throw error;
    }
    const unopened = reach.targets.flatMap(({ target }) => (target.inspect ? [] : target.ca));
    return {
      setup: clientSetup(
        reach,
        mirrors,
        certificatesIn([this.authority.certificate, ...this.#trusted, ...unopened]),
      ),
      close,
    };
  }

  /** Its channel stops the work on a cancel, and may need the network to. */
  async openOutlet(order: EgressOrder, aim: Aim, addresses: MirrorAddress[]): Promise<Outlet> {
    const rules = new Rules(order.reach, this.settings.targets, addresses.map(mirrorAt), !aim.writes);
    return new Outlet(this.#wayOut(order, await openSession(order)), rules, aim);
  }

  #wayOut({ operation, known }: EgressOrder, session: Session): WayOut {
    const { proxy, ownPorts, minted } = this.settings;
    const dialler: Dialler = new Dialler({
      proxy,
      ownPorts,
      resolve: this.#resolve,
      trusted: () => {
        this.#context ??= createSecureContext({ ca: this.#trusted });
        return this.#context;
      },
      proxyHeaders: async (): Promise<Record<string, string>> => {
        const { authorization } = await broker.headersFor(proxy);
        return authorization ? { 'proxy-authorization': authorization } : {};
      },
      track: (socket) => session.track(socket, 'outside'),
    });
    const upstream = new Upstream(dialler);
    const broker: Broker = new Broker({
      operation,
      secrets: this.secrets,
      known,
      minted,
      upstream,
      closed: session.closed,
    });
    return { session, dialler, upstream, broker, repositories: new Repositories() };
  }
}

function mirrorAt({ name, url }: MirrorAddress): Mirror {
  return { name, url, serves: (asked) => ecosystems[name].parse(asked, url) !== undefined };
}

async function openSession({ ledger, operation, budget, by, known }: EgressOrder): Promise<Session> {
  const { revocations, egressEvents } = ledger;
  const { key, tenant, ticket } = operation;
  const used = await egressEvents.totals(key);
  const trace = new Trace(egressEvents, key, by, used.events);
  const session = new Session(trace, new Meter(budget, trace, used.bytes), known, () =>
    revocations.has(tenant, ticket.jti),
  );
  revocations.watch(tenant, ticket.jti, session.closed).then(
    (isRevoked) => isRevoked && session.shut('Its ticket was revoked.'),
    () => session.shut('The ledger could not say whether its ticket still holds.'),
  );
  return session;
}
