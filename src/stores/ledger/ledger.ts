import { AuditLog } from '../audit/audit-log.js';
import { ApiCalls } from './api-calls.js';
import { Approvals } from './approvals.js';
import { ArtifactIndex } from './artifact-index.js';
import { type Broadcast, Changes } from './changes.js';
import { Doubts } from './doubts.js';
import { EgressEvents } from './egress-events.js';
import { Environments } from './environments.js';
import { Evacuation } from './evacuation.js';
import { Exporter } from './exporter.js';
import { Hosts } from './hosts.js';
import { LiveOutput } from './live-output.js';
import { migrate } from './migrations.js';
import { Mover, type Tenure } from './mover.js';
import { Operations } from './operations.js';
import { Profiles } from './profiles.js';
import { Purges } from './purges.js';
import { Queue } from './queue.js';
import { ReachedTargets } from './reached-targets.js';
import { Retention } from './retention.js';
import { Revocations } from './revocations.js';
import { RouteTrials } from './route-trials.js';
import { Settings } from './settings.js';
import { Statistics } from './statistics.js';
import { Submissions } from './submissions.js';
import type { Database } from './tables.js';
import { Templates } from './templates.js';
import { TicketKeys } from './ticket-keys.js';
import { Tokens } from './tokens.js';
import { Transitions } from './transitions.js';
import { TunnelRelay } from './tunnel-relay.js';
import { Volumes } from './volumes.js';
import { Writes } from './writes.js';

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
