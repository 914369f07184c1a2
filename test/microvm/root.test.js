import { randomBytes } from 'node:crypto';
import { mkdirSync, readlinkSync, rmSync, symlinkSync } from 'node:fs';
import { basename, join } from 'node:path';
import { afterAll, afterEach, expect, test } from 'vitest';
import { handleOn, newName, useEnvironments } from '../support/environments.js';
import { IMAGE_FOLDER, microvmSettings } from '../support/microvm.js';
import { startAptArchive } from '../support/network/apt-archive.js';
import { allowing, useWorld } from '../support/network/world.js';
import { temporaryFolder } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { files, shell, succeeds } from '../support/stack.js';

// A folder of this file's own, in which the image has two digests, as if it had been built again.
const folder = temporaryFolder('microvm-root');
const built = basename(readlinkSync(join(IMAGE_FOLDER, 'names/default')));
const rebuilt = `sha256-${randomBytes(32).toString('hex')}`;
mkdirSync(join(folder, 'names'));
function useImages(...names) {
  for (const name of [built, rebuilt, 'names/default']) rmSync(join(folder, name), { force: true });
  for (const name of names) symlinkSync(join(IMAGE_FOLDER, built), join(folder, name));
  symlinkSync(`../${names[0]}`, join(folder, 'names/default'));
}
useImages(built);
afterEach(() => useImages(built));
afterAll(() => rmSync(folder, { recursive: true }));
const digest = built.replace('-', ':');

let deb;
const world = useWorld(async (world) => {
  world.apt = await startAptArchive(world.folder);
  const postinst = '#!/bin/sh\nid -u > /etc/tool.conf\n';
  deb = world.apt.publish('tool', '2:1.4-1', { files: { 'DEBIAN/postinst': postinst } });
});
const stack = useStack(() =>
  world.stackOptions({
    sandbox: { ...microvmSettings({ folder }), provider: 'auto' },
    packages: { apt: { mirror: world.apt.url } },
  }),
);
const create = useEnvironments(stack);

const VM = { isolation: 'vm' };
const inVm = (command, environment, more) =>
  stack().execute(shell(command, { environment: { ...VM, ...environment }, timeoutMs: 300_000, ...more }));
const printed = (observation) => {
  expect(observation.status, JSON.stringify(observation)).toMatch(/completed|verified/);
  return observation.result.stdout.text;
};

/** Makes the test's archive the only source. */
const INSTALL = `sudo sh -c 'rm -f /etc/apt/sources.list /etc/apt/sources.list.d/*; cp archive.list /etc/apt/sources.list.d'
sudo apt-get update && sudo apt-get install -y tool`;

const CHANGE_SYSTEM = `sudo sh -ec '
rm /etc/issue; rm -r /etc/skel /var/lib/apt; mkdir /etc/skel; echo new > /etc/skel/only; ln -s /srv /var/lib/apt
rm /etc/issue.net; mkdir /etc/issue.net; echo more >> /etc/debian_version; chmod 700 /mnt
cp /usr/bin/id /opt/id; chmod 4755 /opt/id; ln /opt/id /opt/hard
echo odd > "$(printf "/opt/a\\nb\\377")"; install -d -o 12 -g 34 -m 2750 /opt/owned
install -d -m 700 private; echo secret > private/f; chmod 600 private/f'`;
const DESCRIBE_SYSTEM = `ls /etc/issue 2>/dev/null; ls -A /etc/skel; readlink /var/lib/apt; tail -n 1 /etc/debian_version
/opt/id -u; cat /opt/a?b*; stat -c %h /opt/hard; sudo stat -c '%n %a %u:%g %F' /etc/issue.net /mnt /opt/owned private/f`;
const SYSTEM_DESCRIBED = `only
/srv
more
0
odd
2
/etc/issue.net 755 0:0 directory
/mnt 700 0:0 directory
/opt/owned 2750 12:34 directory
private/f 600 0:0 regular file
`;

test('a template installs with sudo and the rule apt, and its sandboxes and probes have the package', async () => {
  const name = newName();
  const build = await stack().execute({
    ...allowing(['apt'], '', { environment: { ...VM, workspace: { files: world.apt.files } } }),
    actionType: 'template',
    actionPayload: { name, setup: [INSTALL, 'sudo install -m 4755 /usr/bin/id /opt/id'] },
    timeoutMs: 300_000,
  });
  expect(build, JSON.stringify(build)).toMatchObject({ status: 'completed', blocked: [] });
  expect(JSON.parse(await stack().bytesOf(build.artifacts[0].uri)).components).toMatchObject([
    { purl: `pkg:deb/debian/tool@2:1.4-1?arch=${deb.architecture}`, hashes: [{ content: deb.sha256 }] },
  ]);

  const observation = await inVm(
    'tool; cat /etc/tool.conf; dpkg-query -W tool; sudo rm /usr/bin/tool; sudo touch /opt/own',
    { templateRef: name },
    {
      expectedEvidence: [
        succeeds(
          'tool && test ! -e /opt/own && ! sudo true && test $(/opt/id -u)$(/.writ-system/opt/id -u) = 10001000',
        ),
      ],
    },
  );
  expect([printed(observation), observation.status]).toEqual([
    'tool 2:1.4-1\n0\ntool\t2:1.4-1\n',
    'verified',
  ]);

  expect(await stack().execute(shell('tool', { environment: { templateRef: name } }))).toMatchObject({
    effect: 'none',
    error: {
      code: 'provision_failed',
      message: expect.stringContaining(`a microVM with the image ${digest}`),
    },
  });
});

test("pause, resume and fork keep root's changes, even after the image has been built again", async () => {
  const env = await create(VM);
  expect(await env.sh(`${CHANGE_SYSTEM}\n${DESCRIBE_SYSTEM}`)).toBe(SYSTEM_DESCRIBED);
  await env.change('pause');
  useImages(rebuilt, built);
  const resumed = await env.change('resume');
  expect([resumed.result?.manifest.image.digest, resumed.warnings], JSON.stringify(resumed)).toEqual([
    digest,
    undefined,
  ]);
  const fork = handleOn(stack(), (await env.change('fork')).result.environmentId);
  for (const one of [env, fork]) expect(await one.sh(DESCRIBE_SYSTEM)).toBe(SYSTEM_DESCRIBED);
});

test('on another image or provider, a snapshot gives its files and warns of the rest', async () => {
  const env = await create(VM);
  await env.sh(CHANGE_SYSTEM);
  const { snapshot } = (await env.change('snapshot')).result;
  useImages(rebuilt);
  const workspace = { snapshot };
  for (const observation of [
    await inVm('ls /opt; sudo cat private/f', { workspace }),
    await stack().execute(shell('cat private/f', { environment: { workspace } })),
  ]) {
    expect(printed(observation)).toBe('secret\n');
    expect(observation.warnings).toEqual([expect.stringContaining(`a microVM with the image ${digest}`)]);
  }
});

test('a snapshot without system changes has format 1, and opens on any provider', async () => {
  const env = await create(VM);
  await env.sh('echo kept > f');
  const { snapshot } = (await env.change('snapshot')).result;
  expect(String(await stack().bytesOf(snapshot))).toContain('{"version":1,');
  const observation = await stack().execute(shell('cat f', { environment: { workspace: { snapshot } } }));
  expect([printed(observation), observation.warnings]).toEqual(['kept\n', undefined]);
});

test("a file probe reads root's files in /tmp and the workspace, and refuses the system's", async () => {
  const reads = (path, expect) => ({ probe: files({ op: 'stat', path }), expect });
  const { evidence, artifacts } = await inVm(
    `sudo sh -c 'umask 077; echo a > out; echo bb > /tmp/out; echo c > /etc/out'`,
    {},
    {
      artifacts: ['out'],
      expectedEvidence: [
        reads('out', { '$.bytes': 2 }),
        reads('/tmp/out', { '$.bytes': 3 }),
        reads('/etc/out', { '$.exists': false }),
      ],
    },
  );
  expect(evidence).toMatchObject([
    { passed: true },
    { passed: true },
    { passed: false, unavailable: expect.stringContaining('reads only below') },
  ]);
  expect(String(await stack().bytesOf(artifacts[0].uri))).toBe('a\n');
});

test("the record and the timeline say what is only the guest's word", async () => {
  const refused = await stack().execute(
    files({ op: 'write', path: '/etc/new', content: 'a' }, { environment: VM }),
  );
  expect(refused).toMatchObject({ status: 'failed', effect: 'none', effectBasis: 'reported' });
  const { manifest } = await stack().client.record(refused.operationId);
  expect(manifest.reportedByGuest).toEqual(expect.arrayContaining(['exitCode', 'files', 'processesEnded']));
  const shown = await stack().onTerminal(['get', refused.operationId]);
  expect(shown).toContain("only the guest's word: exit code, output, files");
});
