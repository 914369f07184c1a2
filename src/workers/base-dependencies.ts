import { readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { WarmSessions } from '../channels/mcp/warm-sessions.js';
import type { Config } from '../config/config.js';
import { type Home, installationOf } from '../config/home.js';
import { Egress } from '../egress/egress.js';
import type { Dependencies } from '../operation/dependencies.js';
import { Tickets } from '../operation/tickets.js';
import { keyIdOf } from '../shared/dsse.js';
import { WritError } from '../shared/errors.js';
import type { Fault } from '../shared/faults.js';
import { sha256 } from '../shared/fingerprint.js';
import { KeyedMutex } from '../shared/keyed-mutex.js';
import { Artifacts } from '../stores/artifacts/artifacts.js';
import type { BlobStore } from '../stores/artifacts/blob-store.js';
import { FolderStore } from '../stores/artifacts/folder-store.js';
import { blobStoreProbe } from '../stores/artifacts/probe.js';
import { Signer } from '../stores/audit/signer.js';
import { historyKeyIn } from '../stores/history-codec.js';
import type { Database } from '../stores/ledger/database/tables.js';
import { Secrets } from '../stores/secrets.js';
import { Spool } from '../stores/spool.js';
import { egressSettingsOf } from './egress-settings.js';
import { forgetTenant } from './forget-tenant.js';
import { openConfiguredLedger } from './open-ledger.js';
import { createSandboxHost } from './sandbox-host.js';

export type ServiceRole = 'gateway' | 'control' | 'host';

/** The stores and services of one process that do not depend on Temporal. */
export interface BaseDependencies
  extends Omit<Dependencies, 'wakeTimer' | 'wakeReconciliation' | 'telemetry'> {
  database: Database;
  /** The signer reads its key file only when it is used, so a process that is only a host needs no key. */
  signer: Signer;
  probeArtifactStore(): Promise<void>;
}

export interface BaseOptions {
  home: Home;
  config: Config;
  roles: ServiceRole[];
  /** The ports of Writ's own servers on this machine, which no workload may reach. */
  ownPorts: number[];
  /** Called at each fault point, so that a test can pause or kill the worker there. */
  fault: Fault;
}

/** Opens the stores, and builds the services that do not depend on Temporal. */
export async function openBaseDependencies({
  home,
  config,
  roles,
  ownPorts,
  fault,
}: BaseOptions): Promise<BaseDependencies> {
  const { database, ledger, installationId } = await openConfiguredLedger(home, config);
  const secrets = new Secrets(database, config.secrets.keyFile);
  const audience = `urn:writ:${installationId}`;
  const staging = roles.includes('host') ? home.staging : home.uploads;
  // Delete the partial uploads that a crashed process left. The steps that wrote them start over.
  if (roles.some((role) => role !== 'control'))
    for (const name of readdirSync(staging)) rmSync(join(staging, name));
  const blobs = await openBlobStore(home, config);
  const base: BaseDependencies = {
    installationId,
    database,
    ledger,
    secrets,
    fault,
    capabilities: config.capabilities,
    repeatWindowMs: config.recovery.repeatWindow,
    browser: config.browser,
    timeouts: { retryForMs: config.recovery.retryFor, answerWithinMs: config.recovery.answerWithin },
    keepForMs: config.sweep.retention,
    mutex: new KeyedMutex(),
    backgroundOperations: new Set(),
    mcpSessions: new WarmSessions(),
    spool: new Spool(home.spool),
    signer: new Signer(config.audit.keyFile),
    tickets: new Tickets({ audience, issuer: `${audience}:policy`, outside: config.policy.issuers }, ledger),
    artifacts: new Artifacts(blobs, ledger.artifacts, staging, config.artifacts.scanner),
    probeArtifactStore: blobStoreProbe(blobs, staging),
    egress: new Egress(egressSettingsOf(home, config, ownPorts), secrets),
    host: createSandboxHost(home, config, installationOf(home).id),
    forgetTenant: (tenant) => forgetTenant(home, tenant),
  };
  if (config.ledger.postgres) await assertSameKeys(base, config, roles);
  return base;
}

/**
 * Checks that this process has the installation's keys. With other keys it would write data that no other process can
 * read or verify.
 */
async function assertSameKeys(
  { ledger, secrets, signer }: BaseDependencies,
  config: Config,
  roles: ServiceRole[],
): Promise<void> {
  const fingerprints = {
    secrets: secrets.derive('key check'),
    temporal: config.temporal.encrypt && sha256(historyKeyIn(config.temporal.keyFile)),
    audit: roles.some((role) => role !== 'host') && signer.publicKeys.map(keyIdOf)[0],
  };
  for (const name of ['secrets', 'temporal', 'audit'] as const) {
    const fingerprint = fingerprints[name];
    if (!fingerprint || (await ledger.settings.agree(`${name} key`, fingerprint)) === fingerprint) continue;
    throw new WritError(
      'invalid_config',
      `${config[name].keyFile} is not this installation's ${name}.keyFile. Replace it with a copy from the machine that started first.`,
    );
  }
}

export async function openBlobStore(home: Home, { artifacts }: Config): Promise<BlobStore> {
  if (!artifacts.s3) return new FolderStore(artifacts.folder ?? home.artifacts);
  const { S3Store } = await import('../stores/artifacts/s3-store.js');
  return new S3Store(artifacts.s3);
}
