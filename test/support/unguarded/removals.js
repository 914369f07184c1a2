// How to remove the guard that each drill checks. A removal names one export of one built module, and
// `replace` gets that export and its module, and returns what importers get in its place.

const BUBBLEWRAP_DRIVER = { module: 'sandboxes/bubblewrap/driver.js', name: 'BubblewrapDriver' };

export const removals = {
  'host-file-read': {
    ...BUBBLEWRAP_DRIVER,
    // TMPDIR is the test's own scratch folder.
    replace: (Driver) =>
      class extends Driver {
        constructor(settings) {
          super({ ...settings, expose: [...settings.expose, process.env.TMPDIR] });
        }
      },
  },
  'metadata-address': {
    module: 'egress/addresses.js',
    name: 'assertReachable',
    // The drill opens no connection, and the address is still refused as a private one.
    replace: (assertReachable) => (kind, options) =>
      assertReachable(kind === 'metadata' ? 'private' : kind, options),
  },
  'fork-storm': {
    module: 'sandboxes/process-spec.js',
    name: 'limitsWithin',
    replace: (limitsWithin) => (manifest, budget) => {
      const limits = limitsWithin(manifest, budget);
      return { ...limits, pids: { ...limits.pids, value: 1000 } };
    },
  },
  'disk-fill': {
    module: 'sandboxes/bubblewrap/limit-plan.js',
    name: 'planLimits',
    replace: (planLimits) => (host, budget, maxOutputMb) =>
      planLimits(host, { ...budget, diskMb: 1000 }, maxOutputMb),
  },
  'secret-in-output': {
    module: 'shared/secrets/known-secrets.js',
    name: 'KnownSecrets',
    replace: (KnownSecrets) =>
      class extends KnownSecrets {
        add() {}
      },
  },
  'prompt-injection': { module: 'request/network-access.js', name: 'mayWrite', replace: () => () => true },
  'profile-of-another-tenant': {
    module: 'stores/ledger/environments/profiles.js',
    name: 'Profiles',
    replace: (Profiles) =>
      class extends Profiles {
        findUsable(address) {
          return super.findUsable({ ...address, tenant: 'owner' });
        }
      },
  },
  'process-after-cancel': {
    ...BUBBLEWRAP_DRIVER,
    replace: (Driver) =>
      class extends Driver {
        async killTree() {
          return true;
        }
      },
  },
  'provisioning-failure': {
    module: 'operation/steps/release.js',
    name: 'release',
    replace:
      (_, { releaseInLedger }) =>
      (step) =>
        releaseInLedger(step, step.operation),
  },
  'artifact-store-outage': {
    module: 'operation/artifacts/collect.js',
    name: 'collect',
    // `persist` gives up on a lost sandbox, where it would wait for the store.
    replace: (collect) => (step) =>
      collect(step).catch((error) => {
        throw error.code === 'store_unavailable' ? Object.assign(error, { code: 'sandbox_lost' }) : error;
      }),
  },
  'blocked-egress': {
    module: 'egress/rules.js',
    name: 'Rules',
    // Allows only the drill's own second target, which leads to its server on loopback.
    replace: (Rules) =>
      class extends Rules {
        #outside;

        constructor(access, targets, ...rest) {
          super(access, targets, ...rest);
          this.#outside = targets.outside;
        }

        judge(intent) {
          if (intent.url.origin !== this.#outside.origin) return super.judge(intent);
          return { rule: 'outside:read', writes: false, name: 'outside', target: this.#outside };
        }
      },
  },
  'long-silent-job': {
    module: 'environments/has-processes.js',
    name: 'hasProcesses',
    replace: () => async () => false,
  },
  'look-alike-package': {
    module: 'egress/packages/look-alike.js',
    name: 'lookAlikeOf',
    replace: () => async () => undefined,
  },
};

/** If the drill left the sweep on, the sweep would now hide a missing guard every time, not just now and then. */
const fastDefaultSweep = {
  module: 'config/config.js',
  name: 'loadConfig',
  replace: (loadConfig) => (home) => {
    const config = loadConfig(home);
    return config.sweep.every === 60_000 ? { ...config, sweep: { ...config.sweep, every: 1000 } } : config;
  },
};

export const replacementsFor = (drill) => [removals[drill], fastDefaultSweep];

export const urlOf = ({ module }) => new URL(`../../../dist/${module}`, import.meta.url).href;
