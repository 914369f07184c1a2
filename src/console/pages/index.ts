import type { Hono } from 'hono';
import type { Pages } from '../visit.js';
import { inboxRoutes } from './inbox.js';

/** The pages that need a session. Their paths are relative to /console. */
export const pageRoutes: Hono<Pages>[] = [inboxRoutes];
