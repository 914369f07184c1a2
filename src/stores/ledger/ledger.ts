import { AuditLog } from '../audit/audit-log.js';
import { ApiCalls } from './access/api-calls.js';
import { Approvals } from './access/approvals.js';
import { ArtifactIndex } from './artifact-index.js';
import { type Broadcast, Changes } from './database/changes.js';
import { Doubts } from './operations/doubts.js';
import { EgressEvents } from './operations/egress-events.js';
import { Environments } from './environments/environments.js';
import { Evacuation } from '../../scheduling/host-failover.js';
import { Exporter } from './tenants/exporter.js';
import { Hosts } from './hosts.js';
import { LiveOutput } from './operations/live-output.js';
import { migrate } from './database/migrations.js';
import { Mover, type Tenure } from './operations/row-updater.js';
import { Operations } from './operations/operations.js';
import { Profiles } from './environments/profiles.js';
import { Purges } from './tenants/purges.js';
import { Queue } from '../../scheduling/queue.js';
import { ReachedTargets } from './operations/reached-targets.js';
import { Retention } from './tenants/retention.js';
import { Revocations } from './access/revocations.js';
import { RouteTrials } from './operations/route-trials.js';
import { Settings } from './settings.js';
import { Statistics } from './tenants/statistics.js';
import { Submissions } from './operations/submissions.js';
import type { Database } from './database/tables.js';
import { Templates } from './environments/templates.js';
import { TicketKeys } from './access/ticket-keys.js';
import { Tokens } from './access/tokens.js';
import { Transitions } from './operations/transitions.js';
import { TunnelRelay } from './environments/tunnel-relay.js';
import { Volumes } from './environments/volumes.js';
import { Writes } from './operations/writes.js';

export interface Ledger {
  operations: Operations;
  reachedTargets: ReachedTargets;
  transitions: Transitions;
  doubts: Doubts;
  writes: Writes;
  apiCalls: ApiCalls;
  retention: Retention;
  environments: Environments;
  templates: Templates;
  volumes: Volumes;
  profiles: Profiles;
  routeTrials: RouteTrials;
  submissions: Submissions;
  artifacts: ArtifactIndex;
  liveOutput: LiveOutput;
  egressEvents: EgressEvents;
  revocations: Revocations;
  tokens: Tokens;
  ticketKeys: TicketKeys;
  approvals: Approvals;
  audit: AuditLog;
  settings: Settings;
  hosts: Hosts;
  queue: Queue;
  evacuation: Evacuation;
  tunnels: TunnelRelay;
  purges: Purges;
  exporter: Exporter;
  statistics: Statistics;
  changes: Changes;
  /** The ledger as a host's step uses it: its changes to the operation throw `Moved` once that is placed anew. */
  during(tenure: Tenure): Ledger;
  close(): Promise<void>;
}

export async function openLedger(db: Database, broadcast?: Broadcast): Promise<Ledger> {
  await migrate(db);
  const changes = new Changes(broadcast);
  const mover = new Mover(db, changes);
  const environments = new Environments(db);
  const volumes = new Volumes(db);
  const writes = new Writes(db, changes);
  const ledger: Ledger = {
    operations: new Operations(db, changes),
    reachedTargets: new ReachedTargets(db),
    transitions: new Transitions(mover),
    doubts: new Doubts(mover),
    writes,
    apiCalls: new ApiCalls(db),
    retention: new Retention(db),
    environments,
    templates: new Templates(db),
    volumes,
    profiles: new Profiles(db),
    routeTrials: new RouteTrials(db),
    submissions: new Submissions(db, changes),
    artifacts: new ArtifactIndex(db),
    liveOutput: new LiveOutput(db, changes),
    egressEvents: new EgressEvents(db),
    revocations: new Revocations(db, changes),
    tokens: new Tokens(db),
    ticketKeys: new TicketKeys(db),
    approvals: new Approvals(db, changes),
    audit: new AuditLog(db),
    settings: new Settings(db),
    hosts: new Hosts(db, changes),
    queue: new Queue(db, changes),
    evacuation: new Evacuation(db, mover, environments, volumes, writes),
    tunnels: new TunnelRelay(db, changes),
    purges: new Purges(db),
    statistics: new Statistics(db),
    exporter: new Exporter(db, () => ledger),
    changes,
    during(tenure) {
      const fenced = new Mover(db, changes, tenure);
      return { ...ledger, transitions: new Transitions(fenced), doubts: new Doubts(fenced) };
    },
    async close() {
      await broadcast?.close();
      await db.destroy();
    },
  };
  return ledger;
}
