import { readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Spec, Validation } from '@cyclonedx/cyclonedx-library';
import { beforeAll, describe, expect, test } from 'vitest';
import { digest, startPythonIndex, startVerdaccio } from '../support/network/registries.js';
import { allowing, secretNamed, useWorld } from '../support/network/world.js';
import { useStack } from '../support/setups.js';
import { workspace } from '../support/stack.js';

const locks = {};
const world = useWorld(async (world) => {
  world.npm = await startVerdaccio(world.folder);
  world.pypi = await startPythonIndex(world.folder);
  const releases = [
    'steady@1.0.0',
    'steady@1.1.0',
    'steady@1.2.0',
    'banned@1.0.0',
    'unlisted@1.0.0',
    'steady-cached@1.0.0',
    'expresss@1.0.0',
  ];
  for (const release of releases) {
    const [name, version] = release.split('@');
    locks[release] = await world.npm.publish({ name, version });
  }
  for (const release of releases.filter((one) => one !== 'steady@1.2.0'))
    world.npm.backdate(...release.split('@'), 30);
});

const pip = (name) => `python3 -m pip install -q --retries 0 --target lib ${name} && ls lib | grep dist-info`;
const npm = (name) => `npm install --silent ${name} && npm ls --parseable --long | tail -n +2 | cut -d: -f2`;
const locked = (name, version) => {
  const manifest = { dependencies: { [name]: version } };
  const packages = { '': manifest, [`node_modules/${name}`]: locks[`${name}@${version}`] };
  return workspace({
    'package.json': JSON.stringify(manifest),
    'package-lock.json': JSON.stringify({ lockfileVersion: 3, packages }),
  });
};
const printed = ({ result }) => result.stdout.text.trim();

describe('with rules', () => {
  const stack = useStack(() =>
    world.stackOptions({
      packages: {
        npm: {
          mirror: world.npm.url,
          minimumAge: '7d',
          allow: ['steady*', 'banned', 'expr*'],
          deny: ['banned', 'steady@1.1.*'],
        },
        pypi: {
          mirror: world.pypi.url,
          minimumAge: '7d',
          deny: ['Bad_Lib'],
          basic: { user: 'writ', password: secretNamed('mirror') },
        },
      },
    }),
  );
  beforeAll(() => stack().client.setSecret('mirror', 'mirror-password'));
  const run = (rule, command, more) => stack().execute(allowing([rule], command, more));
  const fetched = async ({ operationId }) =>
    (await stack().client.record(operationId)).egress.flatMap((event) => event.package ?? []);

  test('npm gets the newest version that is old enough and not denied', async () => {
    const observation = await run('npm', npm('steady'));
    expect(printed(observation)).toBe('steady@1.0.0');
    expect(observation.warnings).toEqual([
      'npm: 2 versions of steady withheld. steady@1.2.0 is younger than packages.npm.minimumAge (7 days).',
    ]);
  });

  test.each([
    ['steady', '1.2.0', 'package_too_new', /younger than/],
    ['steady', '1.1.0', 'package_denied', /steady@1.1.0 is listed in packages.npm.deny/],
    ['banned', '1.0.0', 'package_denied', /banned is listed in packages.npm.deny/],
    ['unlisted', '1.0.0', 'package_denied', /not listed in packages.npm.allow/],
  ])('a lock file does not get %s@%s past the rules', async (name, version, reason, detail) => {
    const observation = await run('npm', 'npm ci', locked(name, version));
    expect(observation).toMatchObject({
      status: 'failed',
      blocked: [{ reason, detail: expect.stringMatching(detail) }],
      artifacts: [],
    });
  });

  test("with scripts off, the project's own pretest still runs, and an install within it runs none", async () => {
    await world.npm.publish({
      name: 'steady-script',
      version: '1.0.0',
      scripts: { postinstall: 'touch $INIT_CWD/ran' },
    });
    world.npm.backdate('steady-script', '1.0.0', 30);
    const scripts = { pretest: 'npm install steady-script && ls . node_modules && exit 7', test: 'true' };
    const { result } = await run(
      'npm',
      'npm --silent test',
      workspace({ 'package.json': JSON.stringify({ scripts }) }),
    );
    expect(result).toMatchObject({
      exitCode: 7,
      stdout: { text: expect.stringMatching(/^(?!.*\bran\b).*steady-script/s) },
    });
  });

  test('a slow mirror is waited for', async () => {
    world.pypi.publish('slow-lib', '1.0');
    const answer = world.pypi.routes['/simple/slow-lib/'];
    // Longer than the proxy keeps an idle connection.
    world.pypi.routes['/simple/slow-lib/'] = (...args) => setTimeout(answer, 4500, ...args);
    expect(printed(await run('pypi', `curl -s ${world.pypi.url}slow-lib/`))).toContain('slow_lib-1.0');
  });

  test('a mirror that stalls holds up nothing once its clients have left', async () => {
    world.pypi.routes['/simple/stalled/'] = () => {};
    world.pypi.publish('healthy-lib', '1.0');
    const command = `for n in $(seq 10); do curl -s -m 2 ${world.pypi.url}stalled/ & done; wait; curl -s -m 20 ${world.pypi.url}healthy-lib/`;
    expect(printed(await run('pypi', command))).toContain('healthy_lib-1.0');
  });

  test('what is fetched from the mirror counts against the budget', async () => {
    const { filename } = world.pypi.publish('large-lib', '1.0');
    world.pypi.routes[`/files/${filename}`] = (_, response) => response.end(Buffer.alloc(900_000));
    const command = `for n in 1 2; do curl -s ${world.pypi.url}large-lib/${filename}; done`;
    const { blocked } = await run('pypi', command, { resourceBudget: { egressMb: 1 } });
    expect(blocked.map(({ reason }) => reason)).toEqual(['hash_mismatch', 'budget_exceeded']);
  });

  test('a look-alike name is installed with a warning', async () => {
    expect(await run('npm', npm('expresss'))).toMatchObject({
      status: 'completed',
      warnings: [expect.stringContaining('expresss looks like the better-known express')],
    });
    expect((await run('pypi', pip('reqeusts'))).warnings).toEqual([
      expect.stringContaining('reqeusts looks like the better-known requests'),
    ]);
  });

  test('the registry cannot be written to, nor reached by a rule for its address', async () => {
    const publish = await run(
      'npm',
      `curl -s -X PUT -d '{}' ${world.npm.url}steady ${world.npm.url}-/whoami`,
    );
    expect(publish.blocked).toMatchObject([{ reason: 'not_allowed', count: 2 }]);
    const byAddress = await run(new URL(world.npm.url).host, `curl -s --noproxy '' ${world.npm.url}banned`);
    expect(byAddress.blocked).toMatchObject([{ reason: 'not_allowed', allow: 'npm' }]);
  });

  test('the cache serves only what still has its hash', async () => {
    const install = async () =>
      (await fetched(await run('npm', 'npm ci', locked('steady-cached', '1.0.0')))).map(
        ({ cached }) => cached,
      );
    expect([await install(), await install()]).toEqual([[false], [true]]);
    const folder = join(stack().home, 'packages/v1/local');
    for (const name of readdirSync(folder)) writeFileSync(join(folder, name), 'poison');
    expect([await install(), await install()]).toEqual([[false], [true]]);
  });

  test('what was fetched becomes a valid CycloneDX document, with the hashes of the bytes', async () => {
    const wheel = world.pypi.publish('listed-lib', '2.0');
    const observation = await stack().execute(
      allowing(['npm', 'pypi'], `${npm('steady')}; ${pip('listed-lib')}`),
    );
    const sbom = String(await stack().bytesOf(observation.artifacts[0].uri));
    expect(await new Validation.JsonStrictValidator(Spec.Version.v1dot6).validate(sbom)).toBeNull();
    const sha512 = Buffer.from(locks['steady@1.0.0'].integrity.slice(7), 'base64').toString('hex');
    expect(JSON.parse(sbom).components).toMatchObject([
      { purl: 'pkg:pypi/listed-lib@2.0', hashes: [{ alg: 'SHA-256', content: wheel.hashes.sha256 }] },
      { purl: 'pkg:npm/steady@1.0.0', hashes: [{ alg: 'SHA-256' }, { alg: 'SHA-512', content: sha512 }] },
    ]);
  });

  test("pip gets the newest wheel that is old enough, with the mirror's login added", async () => {
    world.pypi.publish('aged-lib', '1.0');
    world.pypi.publish('aged-lib', '2.0', { days: 1 });
    expect(printed(await run('pypi', pip('aged-lib')))).toBe('aged_lib-1.0.dist-info');
    expect(world.pypi.seen.map(({ headers }) => headers.authorization)).toEqual(
      Array(2).fill(`Basic ${btoa('writ:mirror-password')}`),
    );
  });

  test('a denied project is refused in any spelling, and the mirror is not asked', async () => {
    const { blocked } = await run(
      'pypi',
      `curl -s ${world.pypi.url}BAD.lib/ ${world.pypi.url}bad--lib/bad_lib-1.0-py3-none-any.whl`,
    );
    expect([blocked, world.pypi.seen]).toMatchObject([[{ reason: 'package_denied', count: 2 }], []]);
  });

  test('a release with no date does not pass for old', async () => {
    world.pypi.publish('dateless-html', '1.0');
    expect((await run('pypi', pip('dateless-html'))).blocked).toMatchObject([
      { reason: 'package_too_new', detail: expect.stringContaining('no date') },
    ]);
  });

  test('Python source is withheld unless scripts are granted', async () => {
    const { filename, hashes } = world.pypi.publish('source-lib', '1.0', { source: true });
    const get = `curl -s ${world.pypi.url}source-lib/${filename} | sha256sum`;
    expect((await run('pypi', `${pip('source-lib')}; ${get}`)).blocked).toMatchObject([
      { reason: 'install_script', allow: 'pypi:scripts', count: 2 },
    ]);
    expect(printed(await run('pypi:scripts', get))).toBe(`${hashes.sha256}  -`);
  });

  test('a file that does not match its index is not served', async () => {
    const { filename } = world.pypi.publish('swapped-lib', '1.0');
    world.pypi.routes[`/files/${filename}`] = (_, response) => response.end('swapped');
    const observation = await run('pypi', `curl -s ${world.pypi.url}swapped-lib/${filename}`);
    expect(observation.blocked).toMatchObject([{ reason: 'hash_mismatch' }]);
    expect(printed(observation)).toMatch(/^Writ blocked/);
  });

  test('a file elsewhere is fetched without the login, and never from a private address', async () => {
    const moved = (name, Location) => {
      const entry = world.pypi.publish(name, '1.0');
      entry.hashes.sha256 = digest('sha256', 'ok\n');
      world.pypi.routes[`/files/${entry.filename}`] = (_, response) =>
        response.writeHead(302, { Location }).end();
      return `curl -s ${world.pypi.url}${name}/${entry.filename}`;
    };
    const command = [
      moved('inner-lib', `http://${world.plain.address}/file`),
      moved('outer-lib', 'https://cdn.example.test/file'),
    ].join('\n');
    expect((await run('pypi', command)).blocked).toMatchObject([{ reason: 'private_address' }]);
    expect([
      world.plain.seen,
      world.secure.seen.map(({ url, headers }) => [url, headers.authorization]),
    ]).toEqual([[], [['/file', undefined]]]);
  });
});

describe("with the host's own client settings", () => {
  const stack = useStack(() => {
    const { config, env } = world.stackOptions({ packages: { npm: {}, pypi: {} } });
    const settings = {
      npm_config_registry: world.npm.url,
      NPM_CONFIG_REGISTRY: world.npm.url,
      PIP_INDEX_URL: world.pypi.url,
    };
    return { config, env: { ...env, ...settings } };
  });

  test('`--allow npm` and `--allow pypi` just work', async () => {
    world.pypi.publish('plain-html', '3.0');
    const flags = ['--allow', 'npm', '--allow', 'pypi'];
    const { code, stdout } = await stack().cli([
      'run',
      ...flags,
      '--',
      `${npm('steady')}; ${pip('plain-html')}`,
    ]);
    expect([code, stdout]).toEqual([0, 'steady@1.2.0\nplain_html-3.0.dist-info\n']);
  });
});
