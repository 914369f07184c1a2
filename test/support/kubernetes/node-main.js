// The cluster's one machine. Runs inside the namespaces that boot.sh made, until its parent goes or asks it to stop.

import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { openSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { eventually } from '../processes.js';
import { commandLines } from './components.js';
import { serveDns } from './dns.js';
import {
  API_ADDRESS,
  API_PORT,
  DNS_ADDRESS,
  NODE_ADDRESS,
  OUTSIDE_ADDRESS,
  SERVICE_RANGE,
} from './layout.js';
import { PolicyController } from './network-policy.js';
import { nodeApi } from './node-api.js';
import { relay } from './relay.js';

const folder = process.argv[2];
process.on('disconnect', () => process.exit());
process.once('message', (_, server) => relay(server, API_ADDRESS, API_PORT));

// There is no default route, and no link to the host.
const network = [
  'link set lo up',
  'link add node0 up type bridge',
  ...[NODE_ADDRESS, OUTSIDE_ADDRESS, API_ADDRESS, DNS_ADDRESS].map(
    (one) => `address add ${one}/32 dev node0`,
  ),
  `route add ${SERVICE_RANGE} dev node0`,
];
execFileSync('ip', ['-batch', '-'], { input: network.join('\n') });
writeFileSync('/proc/sys/net/ipv4/ip_forward', '1');

const commands = commandLines(folder);
const running = new Map();

function start(name) {
  if (running.has(name)) return;
  const [program, ...args] = commands[name];
  const log = openSync(join(folder, `${name}.log`), 'a');
  const child = spawn(program, args, {
    stdio: ['ignore', log, log],
    cwd: folder,
    env: { PATH: process.env.PATH },
  });
  running.set(name, child);
  child.on('exit', (code, signal) => {
    running.delete(name);
    console.error(`${name} ended with ${code ?? signal}`);
  });
}

const api = nodeApi(folder);
for (const name of ['etcd', 'containerd', 'kube-apiserver']) start(name);
await eventually(
  'the API server',
  () => api.get('/api/v1/namespaces/default/services/kubernetes').catch(() => false),
  120_000,
);
for (const name of Object.keys(commands)) start(name);
serveDns(api);
const policies = new PolicyController(api);

const requests = {
  setNetwork: (switches) => policies.set(switches),
  async addPod({ prevResult }, headers) {
    const uid = headers['cni-args'].match(/K8S_POD_UID=([^;]+)/)[1];
    await policies.addPod(uid, prevResult.ips[0].address.split('/')[0]);
    return prevResult;
  },
  startComponent: ({ name }) => start(name),
  async stopComponent({ name }) {
    const child = running.get(name);
    if (child?.kill('SIGKILL')) await once(child, 'exit');
  },
  stop: () => void setTimeout(() => process.exit(), 50),
};

createServer(async (request, response) => {
  try {
    const answer = await requests[request.url.slice(1)](await json(request), request.headers);
    response.end(JSON.stringify(answer ?? {}));
  } catch (error) {
    response.writeHead(500).end(JSON.stringify({ error: String(error) }));
  }
}).listen(join(folder, 'control.sock'), () => process.send('listening'));
