import type { Router } from '../router.js';
import { approvalRoutes } from './approvals.js';
import { artifactRoutes } from './artifacts.js';
import { auditRoutes } from './audit.js';
import { changeRoutes } from './changes.js';
import { environmentRoutes } from './environments.js';
import { healthRoutes } from './health.js';
import { hostRoutes } from './hosts.js';
import { installationRoutes } from './installation.js';
import { keyRoutes } from './keys.js';
import { loginRoutes } from './logins.js';
import { operationRoutes } from './operations.js';
import { profileRoutes } from './profiles.js';
import { queueRoutes } from './queues.js';
import { recoveryRoutes } from './recovery.js';
import { reportRoutes } from './report.js';
import { secretRoutes } from './secrets.js';
import { targetRoutes } from './targets.js';
import { tenantDataRoutes } from './tenant-data.js';
import { ticketRoutes } from './tickets.js';
import { tokenRoutes } from './tokens.js';
import { undoRoutes } from './undo.js';

/** Every route of the HTTP API, in the order of the OpenAPI document. */
export const routers: Router[] = [
  ticketRoutes,
  operationRoutes,
  recoveryRoutes,
  undoRoutes,
  environmentRoutes,
  changeRoutes,
  artifactRoutes,
  targetRoutes,
  secretRoutes,
  loginRoutes,
  profileRoutes,
  tokenRoutes,
  approvalRoutes,
  auditRoutes,
  keyRoutes,
  hostRoutes,
  queueRoutes,
  tenantDataRoutes,
  reportRoutes,
  installationRoutes,
  healthRoutes,
];
