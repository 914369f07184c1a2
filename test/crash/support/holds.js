import http from 'node:http';
import { onLoopback } from '../../support/network/sites.js';

/** Holds chosen operations at chosen fault points, each once, until they are let go. */
export async function startHolds() {
  const [wanted, held] = [new Set(), new Map()];
  const site = await onLoopback(
    http.createServer(({ url }, response) => (wanted.delete(url) ? held.set(url, response) : response.end())),
  );
  return {
    ...site,
    env: {
      WRIT_FAULTS: new URL('./ask-at-faults.js', import.meta.url).href,
      FAULTS_URL: `http://${site.address}`,
    },
    holdAt: (point, id) => wanted.add(`/${point}/${id}`),
    isHeld: (point, id) => held.has(`/${point}/${id}`),
    letGo() {
      for (const response of held.values()) response.end();
      held.clear();
    },
  };
}
