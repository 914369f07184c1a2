import type { Dependencies } from '../activities/dependencies.js';
import { Tickets } from '../activities/tickets.js';
import { CedarPolicy, defaultPolicyText } from '../policy/cedar-policy.js';
import { PolicyService } from '../policy/policy-service.js';
import { DEFAULT_TENANT } from '../shared/defaults.js';
import { Artifacts } from '../stores/artifacts/artifacts.js';
import type { BlobStore } from '../stores/artifacts/blob-store.js';
import { FolderStore } from '../stores/artifacts/folder-store.js';
import { openLedger } from '../stores/ledger/ledger.js';
import { openSqlite } from '../stores/ledger/sqlite.js';
import type { Config } from './config.js';
import { type Home, installationOf } from './home.js';
import { createSandboxHost } from './sandbox-host.js';

export interface Parts extends Dependencies {
  policy: PolicyService;
}

/** Opens the stores, and builds all that does not depend on Temporal. */
export async function openParts(home: Home, config: Config): Promise<Parts> {
  const installation = installationOf(home);
  const ledger = await openLedger(openSqlite(home.ledger));
  await ledger.tokens.add(installation.ownerToken, { tenant: DEFAULT_TENANT, role: 'owner' });

  const audience = `urn:writ:${installation.id}`;
  const issuer = `${audience}:policy`;
  const policy = new PolicyService({
    keyFile: home.ticketKey,
    issuer,
    audience,
    policy: new CedarPolicy(defaultPolicyText()),
  });
  return {
    ledger,
    policy,
    tickets: new Tickets({ audience, issuers: { [issuer]: policy.publicKeys } }, ledger.revocations),
    artifacts: new Artifacts(await openBlobStore(home, config), ledger.artifacts, home.staging),
    host: createSandboxHost(home, config, installation.id),
  };
}

async function openBlobStore(home: Home, { artifacts }: Config): Promise<BlobStore> {
  if (!artifacts.s3) return new FolderStore(artifacts.folder ?? home.artifacts);
  const { S3Store } = await import('../stores/artifacts/s3-store.js');
  return new S3Store(artifacts.s3);
}
