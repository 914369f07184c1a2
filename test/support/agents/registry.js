import { createReadStream, existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { digest } from '../network/registries.js';
import { startSite } from '../network/sites.js';
import { ROOT } from '../processes.js';

const FOLDER = join(ROOT, '.tools/agents');

export const agentsObstacle = () =>
  existsSync(join(FOLDER, 'specs')) ? undefined : 'needs the agents: run `npm run setup -- --for-tests`';

/**
 * An npm registry that serves the agents' packages as their makers published them. Verdaccio would need each of
 * these large archives uploaded as base64.
 */
export async function startAgentRegistry() {
  const site = await startSite();
  const url = `http://${site.address}/`;
  const packuments = new Map();
  for (const file of readdirSync(FOLDER).filter((name) => name.endsWith('.tgz'))) {
    const manifest = JSON.parse(readFileSync(join(FOLDER, `${file}.json`), 'utf8'));
    const { name, version } = manifest;
    const integrity = `sha512-${digest('sha512', readFileSync(join(FOLDER, file)), 'base64')}`;
    const packument = packuments.get(name) ?? { name, 'dist-tags': {}, versions: {} };
    packument.versions[version] = { ...manifest, dist: { tarball: url + file, integrity } };
    if (!version.includes('-')) packument['dist-tags'].latest = version;
    packuments.set(name, packument);
    site.routes[`/${file}`] = (_, response) => createReadStream(join(FOLDER, file)).pipe(response);
  }
  site.routes['*'] = (request, response) => {
    const packument = packuments.get(decodeURIComponent(request.url.slice(1)));
    response.writeHead(packument ? 200 : 404, { 'Content-Type': 'application/json' });
    response.end(JSON.stringify(packument ?? {}));
  };
  return { ...site, url };
}
