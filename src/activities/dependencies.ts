import type { Artifacts } from '../stores/artifacts/artifacts.js';
import type { Ledger } from '../stores/ledger/ledger.js';
import type { SandboxHost } from './sandboxes/sandbox-host.js';
import type { Tickets } from './tickets.js';

export interface Dependencies {
  ledger: Ledger;
  artifacts: Artifacts;
  tickets: Tickets;
  host: SandboxHost;
}
