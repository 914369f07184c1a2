import type { Hono } from 'hono';
import type { Pages } from '../viewer.js';
import { approvalRoutes } from './approval.js';
import { environmentRoutes } from './environments.js';
import { healthRoutes } from './health.js';
import { inboxRoutes } from './inbox.js';
import { inviteRoutes } from './invite.js';
import { operationRoutes } from './operation/page.js';
import { operationListRoutes } from './operations.js';
import { unknownRoutes } from './unknown.js';

/** The pages that need a session. Their paths are relative to /console. */
export const pageRoutes: Hono<Pages>[] = [
  inboxRoutes,
  inviteRoutes,
  approvalRoutes,
  unknownRoutes,
  operationListRoutes,
  operationRoutes,
  environmentRoutes,
  healthRoutes,
];
