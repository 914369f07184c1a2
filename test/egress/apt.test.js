import { Spec, Validation } from '@cyclonedx/cyclonedx-library';
import { beforeAll, expect, test } from 'vitest';
import { startAptArchive } from '../support/network/apt-archive.js';
import { allowing, secretNamed, useWorld } from '../support/network/world.js';
import { useStack } from '../support/setups.js';
import { workspace } from '../support/stack.js';

const debs = {};
const world = useWorld(async (world) => {
  world.apt = await startAptArchive(world.folder);
  const { publish } = world.apt;
  debs.plain = publish('libplain', '1.0', { compression: 'none' });
  debs.gzip = publish('libgzip', '1.0~rc1-1', { compression: 'gzip' });
  debs.zstd = publish('libzstd++', '3-1+b1', { compression: 'zstd' });
  debs.tool = publish('tool', '2:1.4-1', { depends: 'libplain, libgzip, libzstd++' });
  debs.banned = publish('banned', '1.0');
  publish('libold', '1:0.9');
});
const stack = useStack(() =>
  world.stackOptions({
    packages: {
      apt: {
        mirror: world.apt.url,
        deny: ['banned', 'libold@1:0.*'],
        basic: { user: 'writ', password: secretNamed('mirror') },
      },
    },
  }),
);
beforeAll(() => stack().client.setSecret('mirror', 'mirror-password'));

/** The sandbox has no root, so apt keeps its state in the workspace, and only downloads. */
const APT_CONFIG = `Dir "/workspace/root"; Dir::State::status "/workspace/status";
Dir::Etc::sourcelist "/workspace/archive.list"; Acquire::Retries "0";`;
const run = (command, rules = ['apt']) =>
  stack().execute(
    allowing(
      rules,
      `export APT_CONFIG=$PWD/apt.conf
      mkdir -p root/var/lib/apt/lists/partial root/var/cache/apt/archives/partial root/etc/apt/preferences.d
      ${command}`,
      workspace({ ...world.apt.files, 'apt.conf': APT_CONFIG, status: '' }),
    ),
  );
const download = (name) => `apt-get update --error-on=any && apt-get install -y --download-only ${name}`;
const statusOf = (path, options = '') =>
  `curl -so /dev/null -w '%{http_code} ' ${options} '${world.apt.url}${path}'`;

test('apt fetches a package with its dependencies, and the SBOM lists each as its control file names it', async () => {
  const observation = await run(download('tool'));
  expect(observation, observation.result.stderr.text).toMatchObject({ status: 'completed', blocked: [] });
  const sbom = String(await stack().bytesOf(observation.artifacts[0].uri));
  expect(await new Validation.JsonStrictValidator(Spec.Version.v1dot6).validate(sbom)).toBeNull();
  const component = (purl, version, { sha256, architecture }) => ({
    purl: `pkg:deb/debian/${purl}?arch=${architecture}`,
    version,
    hashes: [{ alg: 'SHA-256', content: sha256 }],
  });
  expect(JSON.parse(sbom).components).toMatchObject([
    component('libgzip@1.0~rc1-1', '1.0~rc1-1', debs.gzip),
    component('libplain@1.0', '1.0', debs.plain),
    component('libzstd%2B%2B@3-1+b1', '3-1+b1', debs.zstd),
    component('tool@2:1.4-1', '2:1.4-1', debs.tool),
  ]);
  expect(new Set(world.apt.seen.map(({ headers }) => headers.authorization))).toEqual(
    new Set([`Basic ${btoa('writ:mirror-password')}`]),
  );
});

test('a denied name is not asked of the mirror, and a denied version is matched with its epoch', async () => {
  const observation = await run(download('banned libold'));
  expect(observation).toMatchObject({
    status: 'failed',
    artifacts: [],
    blocked: [
      { reason: 'package_denied', detail: 'banned is listed in packages.apt.deny.' },
      { reason: 'package_denied', detail: 'libold@1:0.9 is listed in packages.apt.deny.' },
    ],
  });
  expect(world.apt.seen.filter(({ url }) => url.includes('banned'))).toEqual([]);
});

test('without the rule, the refusal names it', async () => {
  const { blocked } = await run(statusOf('dists/stable/InRelease', '--noproxy ""'), ['npm']);
  expect(blocked).toMatchObject([{ reason: 'not_allowed', allow: 'apt' }]);
  expect(world.apt.seen).toEqual([]);
});

test('the mirror gets only reads of indexes and packages, without the query or the headers', async () => {
  const { result } = await run(
    [
      statusOf('dists/stable/InRelease?note=text', '-H "X-Note: text"'),
      statusOf(debs.tool.path, '-X PUT -d text'),
      statusOf('README'),
      statusOf('dists/stable/..%2f..%2fREADME'),
      statusOf('pool/main/a/absent/absent_1_all.deb'),
    ].join('\n'),
  );
  expect(result.stdout.text).toBe('200 403 403 403 404 ');
  expect(world.apt.seen.map(({ method, url }) => `${method} ${url}`)).toEqual([
    'GET /debian/dists/stable/InRelease',
    'GET /debian/pool/main/a/absent/absent_1_all.deb',
  ]);
  expect(world.apt.seen[0].headers).not.toHaveProperty('x-note');
});

test('a file that is not a package is not served', async () => {
  world.apt.serve('pool/main/p/page/page_1_all.deb', '<html>Please log in</html>');
  const { result, artifacts } = await run(`curl -s ${world.apt.url}pool/main/p/page/page_1_all.deb`);
  expect(result.stdout.text).toContain('page_1_all.deb is not a Debian package');
  expect(artifacts).toEqual([]);
});

test('apt:scripts is refused', async () => {
  await expect(run('true', ['apt:scripts'])).rejects.toThrow('Write only apt');
});
