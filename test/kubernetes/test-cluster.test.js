// The other Kubernetes tests lean on the test cluster's own plugin and clean-up, so those are tested too.

import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { createServer } from 'node:http';
import { basename } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { HELPER_IMAGE } from '../support/docker-engine.js';
import { clusterObstacle, startCluster } from '../support/kubernetes/cluster.js';
import { NODE_ADDRESS } from '../support/kubernetes/layout.js';
import { mustRun, processesWith, uniqueSeconds } from '../support/processes.js';
import { describeUnless } from '../support/setups.js';

const seconds = uniqueSeconds(900);

const pod = (name) => ({
  apiVersion: 'v1',
  kind: 'Pod',
  metadata: { name, labels: { name } },
  spec: {
    containers: [
      {
        name,
        image: HELPER_IMAGE,
        command: ['sh', '-c', `echo ${name} >/index.html; httpd -p 80; sleep ${seconds}`],
      },
    ],
  },
});

const policy = (name, rules) => ({
  apiVersion: 'networking.k8s.io/v1',
  kind: 'NetworkPolicy',
  metadata: { name },
  spec: { podSelector: { matchLabels: { name: 'closed' } }, policyTypes: ['Ingress', 'Egress'], ...rules },
});

describeUnless(clusterObstacle(), 'the test cluster', () => {
  const outside = createServer((_, response) => response.end('outside'));
  const urls = {};
  let cluster;

  async function reachableFrom(name) {
    const tries = Object.entries(urls).map(
      ([key, url]) => `timeout 2 wget -qO/dev/null ${url} && echo ${key} &`,
    );
    const output = await cluster.kubectl('exec', name, '--', 'sh', '-c', `${tries.join(' ')} wait`);
    return output
      .split('\n')
      .filter((key) => key && key !== name)
      .sort();
  }

  beforeAll(async () => {
    cluster = await startCluster({ images: [HELPER_IMAGE] });
    await once(outside.listen(0, '127.0.0.1'), 'listening');
    const { port } = outside.address();
    urls.outside = `http://${(await cluster.expose(port)).host}:${port}`;
    urls.node = `http://${(await cluster.expose(port, NODE_ADDRESS)).host}:${port}`;
    await cluster.apply(policy('deny'), pod('closed'), pod('open'), pod('other'));
    await cluster.kubectl('expose', 'pod', 'open', '--port=80');
    await cluster.kubectl('wait', '--for=condition=Ready', '--timeout=120s', 'pod', '--all');
    for (const { metadata, status } of (await cluster.get('pods')).items)
      urls[metadata.name] = `http://${status.podIP}`;
  });
  afterAll(async () => {
    outside.close();
    await cluster?.stop();
  });

  test('a deny-all policy closes the pods that it selects, and no others', async () => {
    expect(await reachableFrom('closed')).toEqual([]);
    expect(await reachableFrom('other')).toEqual(['node', 'open', 'outside']);
  });

  test('the switches open the node, or everything', async () => {
    await cluster.setNetwork({ nodeReachable: true });
    expect(await reachableFrom('closed')).toEqual(['node']);
    await cluster.setNetwork({ enforced: false, nodeReachable: false });
    expect(await reachableFrom('closed')).toEqual(['node', 'open', 'other', 'outside']);
    await cluster.setNetwork({ enforced: true });
  });

  test('policies add up', async () => {
    const to = [{ podSelector: { matchLabels: { name: 'open' } } }];
    await cluster.apply(policy('one', { egress: [{ to, ports: [{ port: 80 }] }] }));
    await expect.poll(() => reachableFrom('closed')).toEqual(['open']);
    await cluster.apply(policy('all', { egress: [{}], ingress: [{}] }));
    await expect.poll(() => reachableFrom('closed')).toEqual(['node', 'open', 'other', 'outside']);
    expect(await reachableFrom('other')).toContain('closed');
  });

  test('a service answers pods by name, and the host through a forward', async () => {
    expect(await cluster.kubectl('exec', 'other', '--', 'wget', '-qO-', 'http://open')).toBe('open\n');
    const { port, close } = await cluster.forward((await cluster.get('service', 'open')).spec.clusterIP, 80);
    expect(await (await fetch(`http://127.0.0.1:${port}`)).text()).toBe('open\n');
    close();
  });

  test('RBAC and Pod Security admission are on', async () => {
    await cluster.createNamespace('strict');
    const privileged = await cluster.tryKubectl('run', '-n', 'strict', 'root', `--image=${HELPER_IMAGE}`);
    expect(privileged.stderr).toContain('violates PodSecurity "restricted');
    const kubeconfig = await cluster.kubeconfigOf('strict', 'default');
    expect((await cluster.tryKubectl('--kubeconfig', kubeconfig, 'get', 'pods')).stderr).toContain(
      'forbidden',
    );
  });

  test('stopping leaves no process, cgroup or file', async () => {
    const cgroups = () =>
      mustRun([
        'sh',
        '-c',
        'find /sys/fs/cgroup -name "$0" -prune 2>/dev/null; true',
        basename(cluster.folder),
      ]);
    expect(await cgroups()).not.toBe('');
    expect(processesWith(seconds)).not.toEqual([]);
    await cluster.stop();
    expect(await cgroups()).toBe('');
    expect([...processesWith(seconds), ...processesWith(cluster.folder)]).toEqual([]);
    expect(existsSync(cluster.folder)).toBe(false);
  });
});
