import { existsSync, realpathSync } from 'node:fs';
import { join } from 'node:path';
import type { z } from 'zod';
import { serverAccessOf } from '../request/network-access.js';
import { messageOf } from '../shared/errors.js';
import type { Targets } from '../shared/network/targets.js';
import { pathIn } from './fields.js';
import type { Home } from './home.js';

/** A folder's real path, ending in a slash. The folder may be missing on a machine that runs no sandbox. */
const realFolder = (path: string): string => join(existsSync(path) ? realpathSync(path) : path, '/');

/** Checks each stdio target's `allow` against the other targets, and resolves its `from` against the home. */
export function withCheckedServers(targets: Targets, home: Home, context: z.RefinementCtx): Targets {
  for (const [name, target] of Object.entries(targets)) {
    if (target.kind !== 'stdio') continue;
    const refuse = (message: string, ...path: string[]): void =>
      context.addIssue({ code: 'custom', message, path: [name, ...path] });
    try {
      serverAccessOf({ target, writes: true }, targets);
    } catch (error) {
      refuse(messageOf(error).replace(/\.$/, ''));
    }
    if (target.mcp.from === undefined) continue;
    target.mcp.from = pathIn(home).parse(target.mcp.from);
    if (realFolder(home.root).startsWith(realFolder(target.mcp.from)))
      refuse("holds Writ's home, and so its keys. Name a folder with only the server's files", 'mcp', 'from');
  }
  return targets;
}
