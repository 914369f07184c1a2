import { spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { rmSync } from 'node:fs';
import { Readable } from 'node:stream';
import { fileURLToPath } from 'node:url';
import { dockerSettings } from '../test/support/docker-engine.js';
import { makeCertificates, startSite } from '../test/support/network/sites.js';
import { mustRun, temporaryFolder } from '../test/support/processes.js';
import { Stack, shell } from '../test/support/stack.js';
import { amount, byTurns, median, memoryRiseMb, percentile, ratio } from './measure.js';

const CHUNK = randomBytes(1e6);
const CHUNKS = 1000;
const ROUNDS = 5;
const CURL = ['curl', '-fsS', '-o', '/dev/null', '-w', '%{size_download}/%{time_total}'];
const routes = {
  '*': (_, response) =>
    Readable.from(Array(CHUNKS).fill(CHUNK)).pipe(
      response.setHeader('Content-Length', CHUNKS * CHUNK.length),
    ),
};

/** The ways in which the proxy handles a download, cheapest first. */
const ways = [
  { name: 'HTTPS, left closed', target: 'closed', scheme: 'https' },
  { name: 'HTTP', target: 'plain', scheme: 'http' },
  { name: 'HTTPS, opened', target: 'opened', scheme: 'https' },
  {
    name: 'HTTPS, opened, with a secret to mask',
    target: 'private',
    scheme: 'https',
    tenant: 'keeper',
  },
];

/** curl fetches 1 GB from a loopback server: on the host, and from a sandbox through the proxy, by turns. */
async function measureEgress(sandbox, wayCount = ways.length) {
  const folder = temporaryFolder('bench');
  const tls = makeCertificates(folder, ['bench.test']);
  const sites = { http: await startSite({ routes }), https: await startSite({ routes, tls }) };
  const secure = { origin: 'https://bench.test', connectTo: sites.https.address, ca: tls.caFile };
  const targets = {
    closed: { ...secure, inspect: false },
    plain: { origin: 'http://bench.test', connectTo: sites.http.address },
    opened: secure,
    private: { ...secure, headers: { Authorization: `Bearer \${secret:token}` } },
  };
  const nowhere = { mirror: 'http://mirror.test/' };
  const stack = await Stack.start({
    config: { sandbox, targets, packages: { npm: nowhere, pypi: nowhere } },
  });
  try {
    await stack.clientWith(stack.status.token, 'keeper').setSecret('token', randomBytes(20).toString('hex'));
    const rows = [];
    for (const way of ways.slice(0, wayCount))
      rows.push(await measureWay(stack, way, sites[way.scheme], tls.caFile));
    return rows;
  } finally {
    for (const part of [stack, ...Object.values(sites)]) await part.stop();
    rmSync(folder, { recursive: true });
  }
}

async function measureWay(stack, { name, target, scheme, tenant }, site, caFile) {
  const url = `${scheme}://bench.test/`;
  const client = stack.clientWith(stack.status.token, tenant);
  const fetchInside = async (command) => {
    const { operationId } = await client.submit(
      shell(command, {
        environment: { network: { mode: 'allowlist', allow: [target] } },
        resourceBudget: { cpu: 2 },
      }),
    );
    return (await client.wait(operationId)).result.stdout.text;
  };
  // Loads the proxy's code, which is no part of a download's memory.
  await fetchInside('true');
  const direct = [];
  const proxied = [];
  const riseMb = await memoryRiseMb(stack.status.pids.worker, async () => {
    for (let round = 0; round < ROUNDS; round++) {
      direct.push(await fetchOnHost(url, site.address, caFile));
      proxied.push(speedIn(await fetchInside([...CURL, url].join(' '))));
    }
  });
  return { name, direct: percentile(direct, 0.5), proxied: percentile(proxied, 0.5), riseMb };
}

async function fetchOnHost(url, address, caFile) {
  return speedIn(
    await mustRun([...CURL, '--noproxy', '*', '--cacert', caFile, '--connect-to', `::${address}`, url]),
  );
}

/** Shows how much of an opened download's cost is Node's own TLS. */
async function measureBareRelay() {
  const folder = temporaryFolder('bench');
  const tls = makeCertificates(folder, ['bench.test']);
  const site = await startSite({ routes, tls });
  const main = fileURLToPath(new URL('tls-relay.js', import.meta.url));
  const relay = spawn(process.execPath, [main, folder, site.port], { stdio: ['ignore', 'pipe', 'inherit'] });
  try {
    const port = Number(await once(relay.stdout, 'data'));
    const through = (address) => () => fetchOnHost('https://bench.test/', address, tls.caFile);
    const { direct, relayed } = await byTurns(
      { direct: through(site.address), relayed: through(`127.0.0.1:${port}`) },
      { rounds: ROUNDS, warmUps: 1 },
    );
    return ratio(
      '1 GB through a bare TLS relay in Node, against direct',
      median(relayed),
      median(direct),
      'MB/s',
    );
  } finally {
    relay.kill();
    await site.stop();
    rmSync(folder, { recursive: true });
  }
}

function speedIn(report) {
  const [bytes, seconds] = report.split('/').map(Number);
  if (bytes !== CHUNKS * CHUNK.length) throw new Error(`curl reported ${report}`);
  return bytes / seconds / 1e6;
}

export async function egress({ socketPath }) {
  const [onDocker] = await measureEgress(dockerSettings(socketPath), 1);
  const all = [
    ...(await measureEgress({ provider: 'bubblewrap' })),
    { ...onDocker, name: `${onDocker.name}, on Docker` },
  ];
  return [
    ...all.map(({ name, proxied, direct }) =>
      ratio(`1 GB through the proxy, against direct: ${name}`, proxied, direct, 'MB/s', { atLeast: 0.5 }),
    ),
    await measureBareRelay(),
    amount(
      "The worker's largest rise in memory for those",
      Math.max(...all.map(({ riseMb }) => riseMb)),
      'MB',
      { atMost: 100 },
    ),
  ];
}
