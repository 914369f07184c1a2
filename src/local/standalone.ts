import { once } from 'node:events';
import { createServer } from 'node:http';
import { loadConfig } from '../config/config.js';
import { gatewayUrlOf } from '../config/gateway-url.js';
import { ensureHome, type Home } from '../config/home.js';
import { messageOf, WritError } from '../shared/errors.js';
import type { ServiceRole } from '../workers/base-dependencies.js';
import { runService } from '../workers/service.js';
import { tryLock } from './lock.js';
import { LOOPBACK } from './plan.js';
import { runningPid } from './processes.js';
import { recordGatewayUrl } from './status.js';

const DEFAULT_PORT = 8080;
const TEMPORAL_TIMEOUT_MS = 60_000;

const refuse = (message: string): WritError => new WritError('invalid_config', message);

/** Runs one role in the foreground, under a supervisor such as systemd or a container engine. */
export async function runStandalone(home: Home, role: ServiceRole, healthPort?: number): Promise<never> {
  const config = loadConfig(home);
  const { ledger, temporal, artifacts, gateway } = config;
  if (!ledger.postgres || !temporal.address || !(artifacts.s3 || artifacts.folder))
    throw refuse(
      `A ${role} shares its state with others. Set ledger.postgres, temporal.address and artifacts.s3 in ${home.config}, or use \`writ up\`.`,
    );
  ensureHome(home);
  process.umask(0o077);
  // The host role takes the same `worker` lock as the local stack's worker, which is also a host. That keeps
  // two hosts from running in one home.
  if (runningPid(home, 'worker') || !tryLock(home, role === 'host' ? 'worker' : role))
    throw refuse(`A ${role} already runs in ${home.root}. Stop it, or give this one its own WRIT_HOME.`);
  const gatewayPort = gateway.port ?? DEFAULT_PORT;
  return runService({
    home,
    config,
    gatewayPort,
    roles: [role],
    ownPorts: [gatewayPort, Number(temporal.address.split(':').at(-1)), ...(healthPort ? [healthPort] : [])],
    temporalAddress: temporal.address,
    temporalWithinMs: TEMPORAL_TIMEOUT_MS,
    health: { status: 'ok' },
    async onReady() {
      if (role === 'gateway') recordGatewayUrl(home, gatewayUrlOf(gateway.listen, gatewayPort));
      if (healthPort) await serveHealth(healthPort);
    },
  });
}

async function serveHealth(port: number): Promise<void> {
  const server = createServer(({ url }, response) =>
    url === '/healthz'
      ? response.setHeader('Content-Type', 'application/json').end('{"status":"ok"}')
      : response.writeHead(404).end(),
  );
  await once(server.listen(port, LOOPBACK), 'listening').catch((cause) => {
    throw refuse(`--health-port ${port} cannot be used (${messageOf(cause)}). Choose another.`);
  });
}
