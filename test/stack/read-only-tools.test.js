import { existsSync, readFileSync } from 'node:fs';
import { request as httpRequest } from 'node:http';
import { dirname, join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { gunzipSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { useEnvironments } from '../support/environments.js';
import { startGitServer } from '../support/network/git-server.js';
import { serveLfs } from '../support/network/lfs-server.js';
import { digest, startPythonIndex, startVerdaccio } from '../support/network/registries.js';
import { allowing, useWorld } from '../support/network/world.js';
import { LTS_BIN, ltsObstacle, mustRun, ROOT } from '../support/processes.js';
import { describeUnless, useStack } from '../support/setups.js';
import { shell, workspace } from '../support/stack.js';

const TOOLS = join(ROOT, '.tools/package-managers/node_modules');
const LFS = join(ROOT, '.tools/git-lfs/bin');
const obstacle =
  ltsObstacle() ?? ([TOOLS, LFS].every(existsSync) ? undefined : 'needs `npm run setup -- --for-tests`');

const LARGE = 'the content of a large file\n';
const OID = digest('sha256', LARGE);
const USE_LFS = `export PATH=$PATH:${LFS}; git lfs install --skip-repo >&2`;
const GIT = 'git -c user.name=Test -c user.email=test@writ.invalid';
const advisory = {
  id: 1,
  title: 'Steady leaks',
  url: 'https://docs.example.test/1',
  severity: 'high',
  vulnerable_versions: '<2',
};
const clients = {
  npm: 'npm',
  'pnpm-9': `node ${TOOLS}/pnpm-9/bin/pnpm.cjs`,
  'pnpm-11': `${LTS_BIN}/node ${TOOLS}/pnpm-11/bin/pnpm.mjs`,
  'yarn-4': `node ${TOOLS}/yarn-4/bin/yarn.js`,
};
const project = (more) =>
  workspace({
    'package.json': JSON.stringify({
      name: 'project',
      version: '1.0.0',
      dependencies: { steady: '1.0.0' },
      ...more,
    }),
    '.yarnrc.yml': 'nodeLinker: node-modules\nenableImmutableInstalls: false\n',
  });

/** Verdaccio keeps no advisories, so this front answers audits itself, and relays the rest. */
function registryFront(world) {
  return async (request, response) => {
    const { method, url, headers } = request;
    if (!url.startsWith('/-/npm/v1/security/')) {
      const relayed = httpRequest(
        new URL(url, world.npm.url),
        { method, headers: { ...headers, 'x-forwarded-proto': 'https' } },
        (answer) => answer.pipe(response.writeHead(answer.statusCode, answer.headers)),
      );
      return request.pipe(relayed);
    }
    const bytes = await buffer(request);
    const body = JSON.parse(headers['content-encoding'] === 'gzip' ? gunzipSync(bytes) : bytes);
    world.audits.seen.push(body);
    const findings = [{ version: '1.0.0', paths: ['.>steady'] }];
    const vulnerabilities = { info: 0, low: 0, moderate: 0, high: 1, critical: 0 };
    const answer = url.endsWith('/bulk')
      ? { steady: [advisory] }
      : {
          actions: [],
          advisories: { 1: { ...advisory, module_name: 'steady', findings } },
          metadata: { vulnerabilities },
        };
    response.setHeader('Content-Type', 'application/json').end(JSON.stringify(answer));
  };
}

describeUnless(obstacle, 'read-only uses of developer tools', () => {
  const world = useWorld(async (world) => {
    world.git = await startGitServer(world.folder, {
      tls: world.tls,
      login: 'agent:password',
      files: {
        'readme.txt': 'hello\n',
        '.gitattributes': '*.bin filter=lfs -text\n',
        'large.bin': `version https://git-lfs.github.com/spec/v1\noid sha256:${OID}\nsize ${LARGE.length}\n`,
      },
    });
    for (const name of ['allowFilter', 'allowAnySHA1InWant'])
      world.git.git('config', `uploadpack.${name}`, 'true');
    world.lfs = serveLfs(world.git, 'https://git.test').set(OID, LARGE);
    world.npm = await startVerdaccio(world.folder);
    await world.npm.publish({ name: 'steady', version: '1.0.0', description: 'A steady package' });
    world.npm.backdate('steady', '1.0.0', 30);
    world.audits = { seen: [] };
    world.pypi = await startPythonIndex(world.folder);
    world.pypi.publish('steady-lib', '1.0');
    const front = registryFront(world);
    world.routes['*'] = (request, response) => {
      if (request.headers.host === 'shop.test') return response.end('{}');
      if (request.headers.host !== 'other.test') return front(request, response);
      request.headers.authorization = `Basic ${btoa('agent:password')}`;
      return world.git.routes['*'](request, response);
    };
  });
  const stack = useStack(() => {
    const secure = { connectTo: world.secure.address };
    return world.stackOptions({
      targets: {
        forge: {
          origin: 'https://git.test',
          connectTo: world.git.address,
          basic: { user: 'agent', password: 'password' },
        },
        shop: { origin: 'https://shop.test', ...secure },
        registry: { origin: 'https://docs.example.test', ...secure },
        index: { origin: 'http://index.test', connectTo: world.pypi.address },
      },
      packages: { npm: { mirror: 'https://cdn.example.test/' } },
      sandbox: { bubblewrap: { expose: [TOOLS, LFS, dirname(LTS_BIN)] } },
    });
  });
  const create = useEnvironments(stack);
  const run = (rule, command, more) => stack().execute(allowing([rule], command, more));
  /** What a command printed, which must succeed with nothing blocked and nothing counted as a write. */
  async function read(rule, command, more) {
    const { status, blocked, result, operationId } = await run(rule, `set -e; ${command}`, more);
    expect([status, blocked], result.stdout.text + result.stderr.text).toEqual(['completed', []]);
    expect((await stack().client.record(operationId)).egress.filter(({ writes }) => writes)).toEqual([]);
    return result.stdout.text;
  }
  const postsTo = ({ seen }) => seen.filter(({ method }) => !['GET', 'HEAD'].includes(method));

  describe('git', () => {
    test.each([0, 2])('clones and fetches in every way, with protocol version %i', async (version) => {
      const command = `git config --global protocol.version ${version}; url=https://git.test/app.git
        git ls-remote --heads $url | wc -l
        git clone -q --depth 1 $url shallow; git -C shallow fetch -q --unshallow; git -C shallow rev-list --count HEAD
        git clone -q --filter=blob:none --no-checkout $url partial
        git -C partial rev-list --objects --missing=print HEAD | grep -c '^?'; git -C partial show HEAD:readme.txt
        git init -q outer; cd outer; git submodule -q add $url inner; ${GIT} commit -qm Add
        git clone -q --recurse-submodules . ../again; cat ../again/inner/readme.txt; git -C inner pull -q`;
      expect(await read('forge:read', command)).toBe('2\n2\n3\nhello\nhello\n');
    });

    test('clones from a public host under HOST:read, which refuses a push', async () => {
      const clone = 'git clone -q https://other.test/app.git .';
      expect(await read('other.test:read', `${clone}; cat readme.txt`)).toBe('hello\n');
      expect((await run('GET other.test', clone)).blocked).toMatchObject([{ allow: 'other.test:read' }]);
      const { blocked } = await run('other.test:read', `${clone}; git push origin HEAD:refs/heads/new`);
      expect([blocked, world.git.git('branch', '--list', 'new')]).toMatchObject([
        [{ reason: 'read_only', allow: 'other.test' }],
        '',
      ]);
    });

    test('downloads LFS files, also in a later command, and cannot upload them', async () => {
      expect(
        await read('forge:read', `${USE_LFS}; git clone -q https://git.test/app.git .; cat large.bin`),
      ).toBe(LARGE);
      const env = await create({ network: { mode: 'allowlist', allow: ['forge:read'] } });
      await env.sh('git clone -q https://git.test/app.git .');
      expect(await env.sh(`${USE_LFS}; git lfs pull && cat large.bin`)).toBe(LARGE);
      const upload = `${USE_LFS}; echo new > new.bin; git add new.bin; ${GIT} commit -qm New; git -c lfs.locksverify=false lfs push origin main`;
      expect(await env.execute(shell(upload))).toMatchObject({
        status: 'failed',
        blocked: [{ reason: 'read_only', allow: 'forge' }],
      });
      expect(world.git.seen.flatMap(({ operation }) => operation ?? [])).toEqual(['download', 'download']);
      expect((await run('forge', `git clone -q https://git.test/app.git .; ${upload}`)).status).toBe(
        'completed',
      );
      expect(world.lfs.size).toBe(2);
    });
  });

  test('a POST that only looks like a download or an audit stays a write', async () => {
    const batch = 'app.git/info/lfs/objects/batch';
    const posts = [
      [`git.test/${batch}`, '{"operation":"upload","operation":"download","objects":[]}'],
      [`git.test/${batch}`, '{"operation":"download","Operation":"upload","objects":[]}'],
      [`git.test/${batch}?operation=upload`, '{"operation":"download","objects":[]}'],
      [`shop.test/${batch}`, '{"operation":"download","objects":[]}'],
      ['shop.test/orders/-/npm/v1/security/advisories/bulk', '{"steady":["1.0.0"]}'],
    ];
    const command = posts.map(
      ([url, body]) => `curl -so /dev/null -w '%{http_code} ' -d '${body}' 'https://${url}'`,
    );
    const { result } = await stack().execute(allowing(['forge:read', 'shop:read'], command.join(';')));
    expect([result.stdout.text, postsTo(world.git), postsTo(world.secure)]).toEqual([
      '403 '.repeat(5),
      [],
      [],
    ]);
  });

  describe.each([
    ['the mirror', 'npm:read', ''],
    [
      'a target',
      'registry:read',
      'export {npm,pnpm}_config_registry=https://docs.example.test/ YARN_NPM_REGISTRY_SERVER=https://docs.example.test;',
    ],
  ])('an npm registry as %s', (_, rule, settings) => {
    test('npm views, searches, installs and audits, and cannot publish', async () => {
      const command = `${settings} npm view steady version; npm dist-tag ls steady; npm search --parseable steady | cut -f1
        npm install -s; npm ci -s; npm audit | grep -o 'Steady leaks'`;
      expect(await read(rule, command, project())).toBe('1.0.0\nlatest: 1.0.0\nsteady\nSteady leaks\n');
      expect(world.audits.seen.at(-1)).toMatchObject({ steady: ['1.0.0'] });
      const publish = `${settings} npm config set "$(npm config get registry | cut -d: -f2):_authToken" x; npm publish`;
      const { status, blocked } = await run(rule, publish, project());
      expect([status, blocked.length, world.secure.seen.filter(({ method }) => method === 'PUT')]).toEqual([
        'failed',
        1,
        [],
      ]);
    });

    test.each([
      ['pnpm-9', 'audit'],
      ['pnpm-11', 'audit'],
      ['yarn-4', 'npm audit'],
    ])('%s installs and audits', async (name, audit) => {
      const command = `${settings} ${clients[name]} install >&2; ${clients[name]} ${audit} | grep -o 'Steady leaks'`;
      expect(await read(rule, command, project())).toBe('Steady leaks\n');
      expect(JSON.stringify(world.audits.seen)).toMatch(/"steady":\[?"1.0.0"/);
    });
  });

  test('the mirror gets only the names and versions of an audit', async () => {
    const tree = {
      name: 'private',
      notes: 'private',
      dependencies: { steady: { version: '1.0.0', integrity: 'private' } },
    };
    await read(
      'npm',
      `curl -sf -d '${JSON.stringify(tree)}' https://cdn.example.test/-/npm/v1/security/audits`,
    );
    expect(JSON.stringify([world.audits.seen, world.secure.seen])).toMatch(
      /^(?!.*private).*"steady":\{"version":"1.0.0"/,
    );
  });

  test('pip installs from an index that is a target', async () => {
    const command =
      'python3 -m pip install -q --disable-pip-version-check --target lib --trusted-host index.test -i http://index.test/simple steady-lib; ls lib | grep dist-info';
    expect(await read('index:read', command)).toBe('steady_lib-1.0.dist-info\n');
  });

  describe('corepack, with --allow npm', () => {
    /** Publishes the real client, as installed for the tests, and returns the value for `packageManager`. */
    async function publishClient(name, manager) {
      const archive = join(world.folder, `${name}.tgz`);
      await mustRun([
        'tar',
        '-I',
        'gzip -1',
        '-cf',
        archive,
        '-C',
        TOOLS,
        `--transform=s,^${name},package,`,
        name,
      ]);
      const manifest = JSON.parse(readFileSync(join(TOOLS, name, 'package.json')));
      await world.npm.publishTarball(
        { name: manifest.name, version: manifest.version },
        readFileSync(archive),
      );
      return `${manager}@${manifest.version}`;
    }

    test.each([
      ['pnpm-9', 'pnpm'],
      ['yarn-4', 'yarn'],
    ])('fetches %s, which installs', async (name, manager) => {
      const packageManager = await publishClient(name, manager);
      const command = `corepack enable; ${manager} install >&2; ${manager} --version; node -p "require('steady')"`;
      expect(await read('npm', command, project({ packageManager }))).toBe(
        `${packageManager.split('@')[1]}\n1.0.0\n`,
      );
      const tampered = project({ packageManager: `${packageManager}+sha512.${'0'.repeat(128)}` });
      expect((await run('npm', `corepack ${manager} --version`, tampered)).result.stderr.text).toContain(
        'Mismatch hashes',
      );
    });
  });
});
