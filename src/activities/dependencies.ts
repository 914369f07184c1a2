import type { Artifacts } from '../stores/artifacts/artifacts.js';
import type { Ledger } from '../stores/ledger/ledger.js';
import type { Secrets } from '../stores/secrets.js';
import type { Egress } from './egress/egress.js';
import type { SandboxHost } from './sandboxes/sandbox-host.js';
import type { Tickets } from './tickets.js';

export interface Dependencies {
  ledger: Ledger;
  artifacts: Artifacts;
  tickets: Tickets;
  host: SandboxHost;
  secrets: Secrets;
  egress: Egress;
}
