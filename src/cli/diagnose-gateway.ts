import type { WritClient } from '../client/client.js';
import type { Finding } from '../local/doctor/finding.js';
import { blocker, type Problem } from '../sandboxes/diagnosis.js';
import { hasCode, messageOf } from '../shared/errors.js';
import type { HostListing } from '../shared/placement.js';

const READINESS_TIMEOUT_MS = 12_000;
const SERVICES = { ledger: 'the ledger', artifacts: 'the artifact store', temporal: 'Temporal' };
const ON_THE_HOST = "Read the host worker's log, or run `writ doctor` where that worker runs";

/** The checks of `writ doctor` on a whole installation, made through the gateway at `url`. */
export async function diagnoseGateway(url: string, client: WritClient): Promise<Finding[]> {
  const readiness = await readinessOf(url).catch((error) => messageOf(error.cause ?? error));
  if (typeof readiness === 'string') {
    const problem = blocker(`It does not answer (${readiness})`, 'Start the gateway, or correct WRIT_URL');
    return [{ name: 'gateway', details: [url], problems: [problem] }];
  }
  const problems = Object.entries(SERVICES)
    .filter(([name]) => !readiness[name])
    .map(([, service]) =>
      blocker(`It cannot use ${service}`, "Read the gateway's log, or run `writ doctor` where it runs"),
    );
  const gateway = { name: 'gateway', details: [url], problems };
  return readiness.ledger ? [gateway, await hostsFinding(client)] : [gateway];
}

async function readinessOf(url: string): Promise<Record<string, unknown>> {
  const signal = AbortSignal.timeout(READINESS_TIMEOUT_MS);
  const response = await fetch(`${url.replace(/\/+$/, '')}/readyz`, { signal, redirect: 'error' });
  const body = (await response.json().catch(() => undefined)) as Record<string, unknown> | undefined;
  if (typeof body?.ledger !== 'boolean') throw new Error(`HTTP ${response.status}, and not from Writ`);
  return body;
}

async function hostsFinding(client: WritClient): Promise<Finding> {
  let hosts: HostListing[];
  try {
    hosts = await client.admin.listHosts();
  } catch (error) {
    const severity = hasCode(error, 'forbidden') ? 'warning' : 'blocker';
    const remedy = 'Set WRIT_TOKEN to what `writ token owner` prints';
    return { name: 'hosts', details: [], problems: [{ severity, message: messageOf(error), remedy }] };
  }
  const working = hosts.filter((host) => faultsOf(host).length === 0);
  const problems = hosts.flatMap(faultsOf);
  if (working.length === 0)
    problems.push(
      blocker(
        'No host can run a new sandbox',
        'Start `writ worker --role host`, or mend a host that is listed here',
      ),
    );
  const details = working.map(({ name, offers }) => {
    const providers = offers.flatMap(({ provider, isolation }) =>
      isolation ? `${provider} (${isolation})` : [],
    );
    return `${name}: ${providers.join(', ')}`;
  });
  return { name: 'hosts', details, problems };
}

/** Why the host takes no new sandbox. */
function faultsOf({ name, state, isDraining, isLowOnDisk, offers }: HostListing): Problem[] {
  const warn = (fault: string, remedy: string): Problem => ({
    severity: 'warning',
    message: `${name} ${fault}`,
    remedy,
  });
  if (state !== 'up')
    return [warn(`is ${state}`, `Start its worker. If it is off for good: writ host forget ${name}`)];
  if (isDraining)
    return [warn('is draining', `Wait for its worker to restart, or: writ host resume ${name}`)];
  if (isLowOnDisk) return [warn('is low on disk', 'Free space in its home')];
  if (offers.some(({ isolation }) => isolation)) return [];
  return offers.map(({ provider, problem }) => warn(`cannot use ${provider}: ${problem}`, ON_THE_HOST));
}
