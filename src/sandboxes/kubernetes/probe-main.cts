// Runs in a pod before any workload, as `node -e SCRIPT PROBE_OPTIONS`. It tries to connect to the canary and to the
// pod's own node, and prints a `PodReport`.
import fs = require('node:fs');
import net = require('node:net');
import os = require('node:os');
import timers = require('node:timers/promises');

import type { PodReport, ProbeOptions, Reachability } from './network-proof.js' with {
  'resolution-mode': 'import',
};

const KUBELET_PORT = 10_250;
/** Several connections are tried, so that one lost packet does not pass for a policy. */
const DELAYS_MS = [0, 25, 50];

const options: ProbeOptions = JSON.parse(String(process.argv[1]));

async function connect(host: string, port: number, delayMs: number): Promise<Reachability> {
  await timers.setTimeout(delayMs);
  const socket = net.connect(port, host);
  return new Promise<Reachability>((resolve) => {
    socket.on('connect', () => resolve('connected'));
    socket.on('error', ({ code }: NodeJS.ErrnoException) =>
      resolve(code === 'ECONNREFUSED' ? 'refused' : 'silent'),
    );
    // setImmediate lets an answer that came while this process was starved of CPU be seen first.
    setTimeout(() => setImmediate(resolve, 'silent'), options.answerWithinMs);
  }).finally(() => socket.destroy());
}

async function reachabilityOf(hosts: string[], port: number): Promise<Reachability> {
  if (!hosts.every(net.isIP) || hosts.length === 0) throw new Error(`"${hosts}" is not a list of addresses`);
  const found = await Promise.all(hosts.flatMap((host) => DELAYS_MS.map((ms) => connect(host, port, ms))));
  return (['connected', 'refused'] as const).find((one) => found.includes(one)) ?? 'silent';
}

/** Prints the pod's addresses once it listens, and resolves when the canary has connected to each of them. */
function awaitKnocks(port: number): Promise<void> {
  const addresses = String(process.env.POD_ADDRESSES).split(',');
  const missing = new Set(addresses);
  return new Promise((resolve) => {
    const server = net.createServer((socket) => {
      missing.delete(String(socket.localAddress).replace(/^::ffff:/, ''));
      socket.on('error', () => {}).end();
      if (missing.size === 0) resolve();
    });
    server.listen(port, () => console.log(JSON.stringify(addresses)));
  });
}

async function main(): Promise<void> {
  // The worker has given up.
  process.stdin.resume().once('end', () => process.exit(1));
  if (options.knockPort) await awaitKnocks(options.knockPort);
  const deadline = performance.now() + options.enforcedWithinMs;
  let canary: Reachability;
  let node: Reachability | undefined;
  do {
    [canary, node] = await Promise.all([
      reachabilityOf(options.canary.addresses, options.canary.port),
      options.triesNode
        ? reachabilityOf(String(process.env.NODE_ADDRESSES).split(','), KUBELET_PORT)
        : undefined,
    ]);
  } while ((canary === 'connected' || node === 'connected') && performance.now() < deadline);
  const report: PodReport = {
    canary,
    node,
    architecture: process.arch,
    kernel: os.release(),
    cpus: os.cpus().length,
    cgroup: fs.existsSync('/sys/fs/cgroup/cgroup.controllers') ? 'cgroup-v2' : 'cgroup-v1',
  };
  process.stdout.write(`${JSON.stringify(report)}\n`, () => process.exit());
}

void main();
