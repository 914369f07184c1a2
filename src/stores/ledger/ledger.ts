import { ArtifactIndex } from './artifact-index.js';
import { Changes } from './changes.js';
import { Doubts } from './doubts.js';
import { EgressEvents } from './egress-events.js';
import { Environments } from './environments.js';
import { LiveOutput } from './live-output.js';
import { migrate } from './migrations.js';
import { Mover } from './mover.js';
import { Operations } from './operations.js';
import { Retention } from './retention.js';
import { Revocations } from './revocations.js';
import { Submissions } from './submissions.js';
import type { Database } from './tables.js';
import { Templates } from './templates.js';
import { Tokens } from './tokens.js';
import { Transitions } from './transitions.js';
import { Volumes } from './volumes.js';

export interface Ledger {
  operations: Operations;
  transitions: Transitions;
  doubts: Doubts;
  retention: Retention;
  environments: Environments;
  templates: Templates;
  volumes: Volumes;
  submissions: Submissions;
  artifacts: ArtifactIndex;
  liveOutput: LiveOutput;
  egressEvents: EgressEvents;
  revocations: Revocations;
  tokens: Tokens;
  changes: Changes;
  close(): Promise<void>;
}

export async function openLedger(db: Database): Promise<Ledger> {
  await migrate(db);
  const changes = new Changes();
  const mover = new Mover(db, changes);
  return {
    operations: new Operations(db, changes),
    transitions: new Transitions(mover),
    doubts: new Doubts(mover),
    retention: new Retention(db),
    environments: new Environments(db),
    templates: new Templates(db),
    volumes: new Volumes(db),
    submissions: new Submissions(db, changes),
    artifacts: new ArtifactIndex(db),
    liveOutput: new LiveOutput(db, changes),
    egressEvents: new EgressEvents(db),
    revocations: new Revocations(db, changes),
    tokens: new Tokens(db),
    changes,
    close: () => db.destroy(),
  };
}
