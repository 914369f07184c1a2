import { AuditLog } from '../audit/audit-log.js';
import { ApiCalls } from './access/api-calls.js';
import { Approvals } from './access/approvals.js';
import { ConsoleSessions } from './access/console-sessions.js';
import { Revocations } from './access/revocations.js';
import { TicketKeys } from './access/ticket-keys.js';
import { Tokens } from './access/tokens.js';
import { ToolPins } from './access/tool-pins.js';
import { ArtifactIndex } from './artifact-index.js';
import { type Broadcast, Changes } from './database/changes.js';
import { migrate } from './database/migrations.js';
import type { Database } from './database/tables.js';
import { Environments } from './environments/environments.js';
import { Profiles } from './environments/profiles.js';
import { Templates } from './environments/templates.js';
import { TunnelRelay } from './environments/tunnel-relay.js';
import { Volumes } from './environments/volumes.js';
import { Hosts } from './hosts.js';
import { CarriedProcesses } from './operations/carried-processes.js';
import { Doubts } from './operations/doubts.js';
import { EgressEvents } from './operations/egress-events.js';
import { Failover } from './operations/failover.js';
import { LiveOutput } from './operations/live-output.js';
import { Operations } from './operations/operations.js';
import { Queue } from './operations/queue.js';
import { ReachedTargets } from './operations/reached-targets.js';
import { RouteTrials } from './operations/route-trials.js';
import { type PlacementEpoch, RowUpdater } from './operations/row-updater.js';
import { Search } from './operations/search.js';
import { Submissions } from './operations/submissions.js';
import { Transitions } from './operations/transitions.js';
import { Writes } from './operations/writes.js';
import { Sagas } from './sagas/sagas.js';
import { Settings } from './settings.js';
import { Exporter } from './tenants/exporter.js';
import { Purges } from './tenants/purges.js';
import { Retention } from './tenants/retention.js';
import { Statistics } from './tenants/statistics.js';

/** The database that holds all of Writ's state, with one member for each kind of data. */
export interface Ledger {
  operations: Operations;
  carriedProcesses: CarriedProcesses;
  search: Search;
  reachedTargets: ReachedTargets;
  transitions: Transitions;
  doubts: Doubts;
  sagas: Sagas;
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
  consoleSessions: ConsoleSessions;
  toolPins: ToolPins;
  ticketKeys: TicketKeys;
  approvals: Approvals;
  audit: AuditLog;
  settings: Settings;
  hosts: Hosts;
  queue: Queue;
  failover: Failover;
  tunnels: TunnelRelay;
  purges: Purges;
  exporter: Exporter;
  statistics: Statistics;
  changes: Changes;
  /**
   * The ledger for a step on a host. Its `transitions` and `doubts` throw `Moved` once the operation has been
   * taken from that host.
   */
  fencedTo(epoch: PlacementEpoch): Ledger;
  close(): Promise<void>;
}

export async function openLedger(db: Database, broadcast?: Broadcast): Promise<Ledger> {
  await migrate(db);
  const changes = new Changes(broadcast);
  const updater = new RowUpdater(db, changes);
  const operations = new Operations(db, changes);
  const ledger: Ledger = {
    operations,
    sagas: new Sagas(db, updater, operations),
    carriedProcesses: new CarriedProcesses(db),
    search: new Search(db),
    reachedTargets: new ReachedTargets(db),
    transitions: new Transitions(updater),
    doubts: new Doubts(updater),
    writes: new Writes(db, changes),
    apiCalls: new ApiCalls(db),
    retention: new Retention(db),
    environments: new Environments(db),
    templates: new Templates(db),
    volumes: new Volumes(db),
    profiles: new Profiles(db),
    routeTrials: new RouteTrials(db),
    submissions: new Submissions(db, changes),
    artifacts: new ArtifactIndex(db),
    liveOutput: new LiveOutput(db, changes),
    egressEvents: new EgressEvents(db),
    revocations: new Revocations(db, changes),
    tokens: new Tokens(db),
    consoleSessions: new ConsoleSessions(db),
    toolPins: new ToolPins(db),
    ticketKeys: new TicketKeys(db),
    approvals: new Approvals(db, changes),
    audit: new AuditLog(db),
    settings: new Settings(db),
    hosts: new Hosts(db, changes),
    queue: new Queue(db, changes),
    failover: new Failover(db, updater),
    tunnels: new TunnelRelay(db, changes),
    purges: new Purges(db),
    statistics: new Statistics(db),
    exporter: new Exporter(db, () => ledger),
    changes,
    fencedTo(epoch) {
      const fenced = new RowUpdater(db, changes, epoch);
      return { ...ledger, transitions: new Transitions(fenced), doubts: new Doubts(fenced) };
    },
    async close() {
      await broadcast?.close();
      await db.destroy();
    },
  };
  return ledger;
}
