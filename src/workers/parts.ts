import type { Dependencies } from '../activities/dependencies.js';
import { Egress } from '../activities/egress/egress.js';
import { Tickets } from '../activities/tickets.js';
import { CedarPolicy, defaultPolicyText } from '../policy/cedar-policy.js';
import { PolicyService } from '../policy/policy-service.js';
import { DEFAULT_TENANT } from '../shared/defaults.js';
import type { Fault } from '../shared/faults.js';
import { Turns } from '../shared/turns.js';
import { Artifacts } from '../stores/artifacts/artifacts.js';
import type { BlobStore } from '../stores/artifacts/blob-store.js';
import { FolderStore } from '../stores/artifacts/folder-store.js';
import { openLedger } from '../stores/ledger/ledger.js';
import { openSqlite } from '../stores/ledger/sqlite.js';
import { Secrets } from '../stores/secrets.js';
import { Spool } from '../stores/spool.js';
import type { Config } from './config.js';
import { egressSettingsOf } from './egress-config.js';
import { type Home, installationOf } from './home.js';
import { createSandboxHost } from './sandbox-host.js';

export interface Parts extends Omit<Dependencies, 'wakeTimer'> {
  policy: PolicyService;
}

/** Opens the stores, and builds all that does not depend on Temporal. */
export async function openParts(
  home: Home,
  config: Config,
  ownPorts: number[],
  fault: Fault,
): Promise<Parts> {
  const installation = installationOf(home);
  const database = openSqlite(home.ledger);
  const ledger = await openLedger(database);
  const secrets = new Secrets(database, config.secrets.keyFile);
  await ledger.tokens.add(installation.ownerToken, { tenant: DEFAULT_TENANT, role: 'owner' });

  const audience = `urn:writ:${installation.id}`;
  const issuer = `${audience}:policy`;
  const policy = new PolicyService({
    keyFile: home.ticketKey,
    issuer,
    audience,
    policy: new CedarPolicy(defaultPolicyText()),
    targets: config.targets,
    capabilities: config.capabilities,
    ledger,
  });
  return {
    installationId: installation.id,
    capabilities: config.capabilities,
    patience: { retryForMs: config.recovery.retryFor, answerWithinMs: config.recovery.answerWithin },
    keepForMs: config.sweep.retention,
    fault,
    turns: new Turns(),
    residents: new Set(),
    spool: new Spool(home.spool),
    ledger,
    policy,
    tickets: new Tickets({ audience, issuers: { [issuer]: policy.publicKeys } }, ledger.revocations),
    artifacts: new Artifacts(
      await openBlobStore(home, config),
      ledger.artifacts,
      home.staging,
      config.artifacts.scanner,
    ),
    secrets,
    egress: new Egress(egressSettingsOf(home, config, ownPorts), secrets),
    host: createSandboxHost(home, config, installation.id),
  };
}

async function openBlobStore(home: Home, { artifacts }: Config): Promise<BlobStore> {
  if (!artifacts.s3) return new FolderStore(artifacts.folder ?? home.artifacts);
  const { S3Store } = await import('../stores/artifacts/s3-store.js');
  return new S3Store(artifacts.s3);
}
