import { existsSync } from 'node:fs';
import { request as httpRequest } from 'node:http';
import { dirname, join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import which from 'which';
import { startGitServer } from '../support/network/git-server.js';
import { redisBin, redisObstacle, startRedis } from '../support/network/redis.js';
import { startPythonIndex, startVerdaccio } from '../support/network/registries.js';
import { makeCertificates, startSite } from '../support/network/sites.js';
import { allowing, secretNamed, useWorld } from '../support/network/world.js';
import { ROOT } from '../support/processes.js';
import { describeUnless, useStack } from '../support/setups.js';
import { workspace } from '../support/stack.js';

const TOOLS = join(ROOT, '.tools/package-managers/node_modules');
const hasTools = existsSync(join(TOOLS, 'stripe')) && which.sync('mvn', { nothrow: true });
const obstacle = redisObstacle() ?? (hasTools ? undefined : 'needs `npm run setup -- --for-tests`');
const TOKEN = 'token-that-only-the-proxy-has';

const pom = (body) =>
  `<project><modelVersion>4.0.0</modelVersion>${body}<packaging>pom</packaging></project>`;
const PARENT = '<groupId>test.acme</groupId><artifactId>parent</artifactId><version>1</version>';
const packageProject = {
  'package.json': JSON.stringify({ name: 'project', dependencies: { tiny: '1.0.0' } }),
};

/**
 * For each tool: its target, and a project that uses the server at `host`. The hosts are ordinary targets, so
 * nothing tells a tool about Writ except what every sandbox has.
 */
const tools = {
  Maven: {
    target: 'maven',
    rule: 'maven:read',
    files: (host) => ({
      'pom.xml': pom(`<parent>${PARENT}<relativePath/></parent><artifactId>app</artifactId>
        <repositories><repository><id>central</id><url>https://${host}/</url></repository></repositories>`),
    }),
    command: () => 'mvn -q -B validate >&2 && ls ~/.m2/repository/test/acme/parent/1/*.pom | wc -l',
    printed: '1',
  },
  'Yarn 4': {
    target: 'packages',
    rule: 'packages:read',
    files: (host) => ({
      ...packageProject,
      '.yarnrc.yml': `npmRegistryServer: https://${host}\nnodeLinker: node-modules\nenableTelemetry: false\nhttpRetry: 0\n`,
    }),
    command: () => `node ${TOOLS}/yarn-4/bin/yarn.js install >&2 && node -p "require('tiny')"`,
    printed: '1.0.0',
  },
  pnpm: {
    target: 'packages',
    rule: 'packages:read',
    files: (host) => ({
      ...packageProject,
      '.npmrc': `registry=https://${host}/\nfetch-retries=0\nupdate-notifier=false\n`,
    }),
    command: () => `node ${TOOLS}/pnpm-9/bin/pnpm.cjs install >&2 && node -p "require('tiny')"`,
    printed: '1.0.0',
  },
  pip: {
    target: 'wheels',
    rule: 'wheels:read',
    command: (host) =>
      `python3 -m pip install -q --retries 0 --disable-pip-version-check -i https://${host}/simple/ -t lib tiny-lib && ls lib | grep -c dist-info`,
    printed: '1',
  },
  git: {
    target: 'forge',
    rule: 'forge:read',
    command: (host) => `git clone -q https://${host}/app.git . && cat hello`,
    printed: 'from git',
  },
  'the Stripe SDK': {
    target: 'stripe',
    rule: 'stripe',
    files: (host) => ({
      'pay.cjs': `const options = ${JSON.stringify(host === 'api.stripe.com' ? {} : { host, maxNetworkRetries: 0 })};
        require('${TOOLS}/stripe')(process.env.STRIPE_KEY, options).customers.create({ name: 'Ada' }).then(({ id }) => console.log(id));`,
    }),
    command: () => 'node pay.cjs',
    printed: 'cus_1',
  },
  'redis-cli': {
    target: 'cache',
    rule: 'cache',
    command: (host) => `${redisBin()}/redis-cli -h ${host} incr visits`,
    printed: '1',
  },
};
const hosts = {
  maven: 'maven.test',
  packages: 'packages.test',
  wheels: 'wheels.test',
  forge: 'git.test',
  stripe: 'api.stripe.com',
  cache: 'cache.test',
};

describeUnless(obstacle, 'real tools, with no setting for Writ', () => {
  const world = useWorld(async (world) => {
    const { folder } = world;
    world.npm = await startVerdaccio(folder);
    await world.npm.publish({ name: 'tiny', version: '1.0.0' });
    // Yarn 4 holds a release back for its first day.
    world.npm.backdate('tiny', '1.0.0', 30);
    world.pypi = await startPythonIndex(folder);
    world.pypi.publish('tiny-lib', '1.0');
    world.redis = await startRedis(folder);
    world.ownTls = makeCertificates(folder, Object.values(hosts), 'tools');
    world.forge = await startGitServer(folder, {
      tls: world.ownTls,
      login: `agent:${TOKEN}`,
      files: { hello: 'from git\n' },
    });
    const passOn = ({ url, headers }, response) =>
      httpRequest(
        new URL(url, headers.host === hosts.wheels ? world.pypi.url : world.npm.url),
        { headers: { host: headers.host, accept: headers.accept ?? '*/*', 'x-forwarded-proto': 'https' } },
        (answer) => answer.pipe(response.writeHead(answer.statusCode, answer.headers)),
      ).end();
    world.front = await startSite({
      tls: world.ownTls,
      routes: {
        '/test/acme/parent/1/parent-1.pom': (_, response) => response.end(pom(PARENT)),
        '/v1/customers': (request, response) =>
          request.resume().on('end', () => response.end('{"id":"cus_1"}')),
        '*': passOn,
      },
    });
  });
  const stack = useStack(() => {
    const web = (name, more) => ({
      origin: `https://${hosts[name]}`,
      connectTo: world.front.address,
      ca: world.ownTls.caFile,
      headers: { Authorization: `Bearer ${secretNamed('token')}` },
      ...more,
    });
    const basic = { user: 'agent', password: secretNamed('token') };
    return world.stackOptions({
      targets: {
        maven: web('maven'),
        packages: web('packages'),
        wheels: web('wheels'),
        stripe: web('stripe', { placeholders: ['STRIPE_KEY'] }),
        forge: web('forge', { connectTo: world.forge.address, headers: {}, basic }),
        cache: { tcp: 'cache.test:6379', connectTo: world.redis.address },
      },
      sandbox: {
        bubblewrap: { expose: [TOOLS, ...[dirname(redisBin())].filter((path) => path !== '/usr')] },
      },
    });
  });
  beforeAll(() => stack().client.setSecret('token', TOKEN));

  const use = ({ rule, files, command }, host, prefix = '') =>
    stack().execute(allowing([rule], prefix + command(host), workspace(files?.(host) ?? {})));

  async function expectReached(tool, prefix) {
    await world.redis.ask('flushall');
    const { operationId, result, blocked } = await use(tool, hosts[tool.target], prefix);
    expect([result.stdout.text.trim(), blocked], result.stderr.text).toEqual([tool.printed, []]);
    const { egress } = await stack().client.record(operationId);
    expect(new Set(egress.map(({ target }) => target))).toEqual(new Set([tool.target]));
    if (tool.target === 'cache') expect(await world.redis.ask('get', 'visits')).toBe('1');
    else if (tool.target !== 'forge')
      expect(new Set(world.front.seen.map(({ headers }) => headers.authorization))).toEqual(
        new Set([`Bearer ${TOKEN}`]),
      );
  }

  test.each(Object.keys(tools))('%s reaches an allowed target', (name) => expectReached(tools[name]));

  test.each(Object.keys(tools))(
    '%s is refused at another host, which is listed and never looked up',
    async (name) => {
      expect(await use(tools[name], 'elsewhere.test')).toMatchObject({
        status: 'failed',
        blocked: [{ host: 'elsewhere.test', reason: 'not_allowed', allow: 'elsewhere.test' }],
      });
      expect([world.names.asked, world.company.asked, world.front.seen]).toEqual([[], [], []]);
    },
  );

  test('git needs no variable at all, since the system trusts the proxy', () =>
    expectReached(tools.git, 'env -i PATH="$PATH" '));
});
