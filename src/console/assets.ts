import { readFileSync } from 'node:fs';
import { Hono } from 'hono';
import { sha256 } from '../shared/fingerprint.js';
import { OVERVIEW_STYLES } from '../shared/report-markup/overview.js';

const TYPES = {
  'console.css': 'text/css; charset=utf-8',
  'operations.css': 'text/css; charset=utf-8',
  'overview.css': 'text/css; charset=utf-8',
  'console.js': 'text/javascript; charset=utf-8',
  'icon.svg': 'image/svg+xml',
};

export const assetRoutes = new Hono();

/** The address of each file in assets/. It holds a hash of the content, so a browser may cache it for good. */
export const assetUrls = Object.fromEntries(
  Object.entries(TYPES).map(([name, type]) => {
    const content = readFileSync(
      name === 'overview.css' ? OVERVIEW_STYLES : new URL(`assets/${name}`, import.meta.url),
      'utf8',
    );
    const headers = { 'Content-Type': type, 'Cache-Control': 'public, max-age=31536000, immutable' };
    assetRoutes.get(`/assets/${name}`, (context) => context.body(content, 200, headers));
    return [name, `/console/assets/${name}?v=${sha256(content).slice(0, 12)}`];
  }),
) as Record<keyof typeof TYPES, string>;
