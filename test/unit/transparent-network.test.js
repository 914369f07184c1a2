import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import { connect, createServer } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { NameAddresses } from '../../dist/egress/name-addresses.js';
import { OpenSockets } from '../../dist/guest/network/open-sockets.js';
import { Senders } from '../../dist/guest/network/senders.js';
import { networkAccessOf } from '../../dist/request/network-access.js';
import { redirectAddresses } from '../../dist/sandboxes/bubblewrap/network/redirect.js';
import { parseRule } from '../../dist/shared/network/rule.js';
import { targetSchema } from '../../dist/shared/network/targets.js';

const target = (given) => targetSchema().parse(given);

test('a tcp target has one spelling of its address, and needs a real port', () => {
  expect(target({ tcp: 'Cache.Test.:080' })).toMatchObject({ kind: 'tcp', tcp: 'cache.test:80' });
  for (const tcp of ['cache.test', 'cache.test:0', 'cache.test:70000', 'redis://cache.test:1', 'a b:1', ''])
    expect(targetSchema().safeParse({ tcp }).success, tcp).toBe(false);
});

test('each of many targets and endpoints gets an address of its own, in whatever order they are listed', () => {
  const hosts = Array.from({ length: 600 }, (_, index) => `h${index}.test`);
  const entries = hosts.map((host) => [host, target({ tcp: `${host}:1` })]);
  const names = new NameAddresses(Object.fromEntries(entries), []);
  const reversed = new NameAddresses(Object.fromEntries(entries.toReversed()), []);
  const addresses = hosts.map((host) => names.addressOf(host));
  expect(new Set(addresses).size).toBe(hosts.length);
  expect(hosts.map((host) => reversed.addressOf(host))).toEqual(addresses);
  expect(names.hostAt({ address: addresses[7], port: 1 })).toBe(hosts[7]);
  const endpoints = addresses.flatMap((address) => [1, 2].map((port) => ({ address, port })));
  expect(redirectAddresses(endpoints).size).toBe(endpoints.length);
});

test('a rule takes only its own ports, and one for a private address or a range takes none', () => {
  const targets = { ssh: target({ tcp: 'forge.example.test:22' }) };
  const names = new NameAddresses(targets, []);
  const endpointsOf = (...rules) =>
    names
      .endpointsOf(networkAccessOf({ mode: 'allowlist', allow: rules.map(parseRule) }, targets))
      .map(({ address, port }) => `${names.hostAt({ address, port }) ?? 'shared'}:${port}`);
  expect(endpointsOf('ssh')).toEqual(['forge.example.test:22']);
  expect(endpointsOf('https://*.example.test')).toEqual(['shared:443', 'forge.example.test:443']);
  expect(endpointsOf('127.0.0.1:3000', 'http://localhost:3000', '198.51.96.0/20')).toEqual([]);
});

test.each(['127.0.0.1', '::ffff:127.0.0.1'])('the process that connected to %s is found', async (host) => {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const client = connect(server.address().port, host);
  const [accepted] = await once(server, 'connection');
  onTestFinished(() => [client.destroy(), accepted.destroy(), server.close()]);
  const senders = new Senders(
    (name) => readFile(`/proc/net/${name}`, 'latin1'),
    ({ pids }) => new OpenSockets(() => pids),
  );
  const row = await senders.findSocket(
    'tcp',
    accepted.remotePort,
    ({ remote }) => remote.port === accepted.localPort,
  );
  expect(row.remote).toEqual({ address: '127.0.0.1', port: accepted.localPort });
  const [parent, self] = [process.ppid, process.pid].map((pid) => ({ processes: { pids: [pid] } }));
  expect([await senders.findOwner(row, [parent, self]), await senders.findOwner(row, [parent])]).toEqual([
    self,
    undefined,
  ]);
});
