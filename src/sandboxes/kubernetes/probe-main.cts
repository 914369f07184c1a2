// Runs in each new pod, before any workload, as `node -e SCRIPT CANARY_PORT CANARY_ADDRESSES NODE_ADDRESSES`. It tries
// to connect to the canary and to the pod's own node, and prints a `PodReport`. Addresses are separated by commas.
import fs = require('node:fs');
import net = require('node:net');
import os = require('node:os');
import timers = require('node:timers/promises');

import type { PodReport, Reach } from './network-proof.js' with { 'resolution-mode': 'import' };

const KUBELET_PORT = 10_250;
/** Several connections are tried, so that one lost packet does not pass for a policy. */
const DELAYS_MS = [0, 100, 200];
const ANSWER_WITHIN_MS = 400;
/** Many network plugins apply a policy a moment after the pod has started. */
const ENFORCED_WITHIN_MS = 5000;

async function connect(host: string, port: number, delayMs: number): Promise<Reach> {
  await timers.setTimeout(delayMs);
  const socket = net.connect(port, host);
  return new Promise<Reach>((resolve) => {
    socket.on('connect', () => resolve('connected'));
    socket.on('error', ({ code }: NodeJS.ErrnoException) =>
      resolve(code === 'ECONNREFUSED' ? 'refused' : 'silent'),
    );
    // setImmediate lets an answer that came while this process was starved of CPU be seen first.
    setTimeout(() => setImmediate(resolve, 'silent'), ANSWER_WITHIN_MS);
  }).finally(() => socket.destroy());
}

async function reach(addresses: string, port: number): Promise<Reach> {
  const hosts = addresses.split(',').filter(Boolean);
  if (!hosts.every(net.isIP) || hosts.length === 0)
    throw new Error(`"${addresses}" is not a list of addresses`);
  const found = await Promise.all(hosts.flatMap((host) => DELAYS_MS.map((ms) => connect(host, port, ms))));
  return (['connected', 'refused'] as const).find((one) => found.includes(one)) ?? 'silent';
}

async function main([canaryPort, canaries = '', nodes]: string[]): Promise<void> {
  const deadline = performance.now() + ENFORCED_WITHIN_MS;
  let canary: Reach;
  let node: Reach | undefined;
  do {
    [canary, node] = await Promise.all([
      reach(canaries, Number(canaryPort)),
      nodes === undefined ? undefined : reach(nodes, KUBELET_PORT),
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
  process.stdout.write(JSON.stringify(report), () => process.exit());
}

void main(process.argv.slice(1));
