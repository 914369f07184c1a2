// The local stack's main process, which acts as gateway, control worker and host worker.
// usage: node worker-main.js HOME

import { locateHome } from '../config/home.js';
import { poll } from '../shared/poll.js';
import { runService } from '../workers/service.js';
import { tryLock } from './lock.js';
import { LOOPBACK, readPlan, signatureOf, temporalAddressOf } from './plan.js';
import { temporalListens } from './temporal-server.js';

/** Kept short, so that `writ up` soon sees repeated failed starts and reports the cause. */
const EXTERNAL_TEMPORAL_TIMEOUT_MS = 3000;

const home = locateHome(process.argv[2]);
const plan = readPlan(home);
if (!plan || !tryLock(home, 'worker'))
  throw new Error('No plan to follow, or another worker runs. Use `writ up`.');

const { config, ports } = plan;
const temporalAddress = temporalAddressOf(plan);
const uiUrl = config.temporal.uiUrl ?? (ports.ui ? `http://${LOOPBACK}:${ports.ui}` : undefined);
await runService({
  home,
  config: { ...config, temporal: { ...config.temporal, uiUrl } },
  temporalAddress,
  roles: ['gateway', 'control', 'host'],
  ownPorts: [...Object.values(ports), Number(temporalAddress.split(':').at(-1))],
  temporalWithinMs: ports.temporal ? Number.POSITIVE_INFINITY : EXTERNAL_TEMPORAL_TIMEOUT_MS,
  temporalListens: () => poll(() => temporalListens(home, plan)),
  gatewayPort: ports.gateway,
  health: { status: 'ok', plan: signatureOf(plan) },
});
