import { once } from 'node:events';
import { join } from 'node:path';
import { type ServerType, serve } from '@hono/node-server';
import type { Hono } from 'hono';
import { gatewayUrlOf } from '../../config/gateway-url.js';
import { installationOf } from '../../config/home.js';
import { OpenApiDocuments } from '../../config/openapi/documents.js';
import type { Pages } from '../../console/viewer.js';
import { serveConnect } from '../../gateway/tunnels.js';
import { openTunnel } from '../../operation/tunnels.js';
import { CedarPolicy } from '../../policy/cedar-policy.js';
import { PolicyService } from '../../policy/policy-service.js';
import { TicketSigner } from '../../policy/ticket-signer.js';
import { announceNext } from '../../policy/webhook.js';
import { listingsOf } from '../../request/capability-listings.js';
import { CONSOLE_PATH } from '../../shared/console-links.js';
import { DEFAULT_TENANT } from '../../shared/defaults.js';
import { messageOf, WritError } from '../../shared/errors.js';
import { limits, MiB } from '../../shared/limits.js';
import { DEFAULT_NAMESPACE } from '../../shared/temporal-names.js';
import { Ballast } from '../../stores/ballast.js';
import { checkpointSqlite } from '../../stores/ledger/database/sqlite.js';
import { truncateWriteAheadLog } from '../../stores/sqlite-copy.js';
import { type RoleContext, repeatInBackground } from './role.js';

const REPLENISH_EVERY_MS = 5000;
/**
 * How long an idle connection stays open. With Node's default of 5 s, a busy client can start an upload on a
 * connection that has just been closed, and a streamed upload cannot be retried. 75 s also outlasts the usual
 * 60 s idle timeout of a load balancer.
 */
const KEEP_ALIVE_MS = 75_000;

/** The gateway role: the HTTP API, and the policy service behind it. */
export async function startGateway(context: RoleContext, port: number, health: object): Promise<ServerType> {
  const { home, config, roles, deps, engine, log, shuttingDown } = context;
  const { ledger, tickets, host, database, repeatWindowMs } = deps;
  const { targets, capabilities, quotas } = config;
  const {
    expireAfter,
    denyFor,
    webhook,
    ownerApprovesOwn = !config.ledger.postgres,
  } = config.policy.approvals;
  const { listen, url = gatewayUrlOf(listen, port) } = config.gateway;
  const { uiUrl, namespace = DEFAULT_NAMESPACE } = config.temporal;
  const { issuer, audience } = tickets.settings;
  await ledger.tokens.addOwner(installationOf(home).ownerToken, DEFAULT_TENANT);
  const signer = new TicketSigner(home.ticketKey, ledger.ticketKeys);
  await signer.currentKey();
  const policy = new PolicyService({
    issuer,
    audience,
    signer,
    targets,
    capabilities,
    repeatWindowMs,
    quotas,
    ledger,
    policy: new CedarPolicy(config.policy, targets),
    approvalsExpireAfterMs: expireAfter,
    soleHost: config.ledger.postgres ? undefined : host,
  });
  if (webhook)
    repeatInBackground(context, 'Announcing an approval', () =>
      announceNext(ledger.approvals, webhook, url, shuttingDown),
    );
  const ballast = new Ballast(join(home.sandboxes, 'ballast'), config.sandbox.reserveDiskMb * MiB);
  repeatInBackground(context, 'Replenishing the ballast', () => ballast.replenish(), REPLENISH_EVERY_MS);

  // Loaded here, so that a worker without this role never loads the routes and their libraries.
  const { createGateway } = await import('../../gateway/app.js');
  const settings = { capabilities, targets, repeatWindowMs };
  const documents = new OpenApiDocuments();
  const gateway = createGateway({
    ...deps,
    url,
    engine,
    quotas,
    ballast,
    health,
    settings,
    capabilities: listingsOf(settings),
    readOpenApi: (target) => documents.toolsOf(target),
    workflowUrlOf: (id) =>
      uiUrl &&
      `${uiUrl.replace(/\/$/, '')}/namespaces/${encodeURIComponent(namespace)}/workflows/${encodeURIComponent(id)}`,
    prices: config.prices,
    metricsToken: config.telemetry.metricsToken,
    profileTtlMs: config.browser.profileTtl,
    ticketNames: { issuer, audience },
    approvals: { expireAfterMs: expireAfter, denyForMs: denyFor, ownerApprovesOwn },
    issueTicket: (request, isSameCall) => policy.issue(request, isSameCall),
    authenticateTicket: (ticket) => tickets.authenticate(ticket),
    loginFlow: () => deps.egress.loginFlow(),
    renewTicketKey: () => signer.currentKey(),
    async scrubFiles() {
      if (!config.ledger.postgres) await checkpointSqlite(database);
      if (!config.temporal.address) truncateWriteAheadLog(home.temporalDatabase);
    },
    openTunnel: (operation) =>
      !operation.host || (roles.includes('host') && operation.host === host.settings.id)
        ? openTunnel(deps, operation)
        : ledger.tunnels.open(operation.key, operation.host),
    assertRoom: () => host.assertRoom(),
    reportError: (error) => log.error(error),
  });
  let pages: Promise<Hono<Pages>> | undefined;
  // The console is loaded at its first visit.
  gateway.all(`${CONSOLE_PATH}/*`, async ({ req }) => {
    pages ??= import('../../console/app.js').then(({ createConsole }) =>
      createConsole({
        api: gateway,
        sessions: ledger.consoleSessions,
        installationId: deps.installationId,
        url,
        reportError: (error) => log.error(error),
      }),
    );
    return (await pages).fetch(req.raw);
  });
  // An upload may take longer than Node's five-minute request timeout. Turning that off also turns off the headers
  // timeout, which is set again.
  const server = serve({
    fetch: gateway.fetch,
    hostname: listen,
    port,
    serverOptions: { requestTimeout: 0, headersTimeout: limits.bodyIdleMs, keepAliveTimeout: KEEP_ALIVE_MS },
  });
  server.on('connect', (request, socket, head) => serveConnect(gateway, request, socket, head));
  await once(server, 'listening').catch((cause) => {
    throw new WritError(
      'invalid_config',
      `The gateway cannot listen on ${listen}:${port} (${messageOf(cause)}). Change gateway.listen or gateway.port.`,
    );
  });
  return server;
}
