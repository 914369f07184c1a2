import { existsSync } from 'node:fs';
import { request as httpRequest } from 'node:http';
import { dirname, join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { useEnvironments } from '../support/environments.js';
import { startVerdaccio } from '../support/network/registries.js';
import { allowing, useWorld } from '../support/network/world.js';
import { LTS_BIN, ltsObstacle, ROOT } from '../support/processes.js';
import { describeUnless, useStack } from '../support/setups.js';
import { workspace } from '../support/stack.js';

const TOOLS = join(ROOT, '.tools/package-managers/node_modules');
const obstacle = ltsObstacle() ?? (existsSync(TOOLS) ? undefined : 'needs `npm run setup -- --for-tests`');
const programs = {
  'npm-12': 'bin/npm-cli.js',
  'pnpm-9': 'bin/pnpm.cjs',
  'pnpm-11': 'bin/pnpm.mjs',
  'yarn-1': 'bin/yarn.js',
  'yarn-3': 'bin/yarn.js',
  'yarn-4': 'bin/yarn.js',
};
const commandOf = (name) => `${LTS_BIN}/node ${join(TOOLS, name, programs[name])}`;

/** Approves the package's script in each client's own way, so that only Writ's settings keep it from running. */
const project = workspace({
  'package.json': JSON.stringify({
    name: 'project',
    license: 'MIT',
    scripts: { pretest: 'echo pretest ran', test: 'true' },
    dependencies: { scripted: '1.0.0' },
    allowScripts: { scripted: true },
  }),
  'pnpm-workspace.yaml': 'packages: []\nallowBuilds: { scripted: true }\n',
  '.yarnrc.yml': 'nodeLinker: node-modules\nenableScripts: true\nenableImmutableInstalls: false\n',
});
const install = (name) =>
  `${commandOf(name)} install >&2 && node -p "require('scripted')" && ls /tmp | grep -c script-ran; true`;

describeUnless(obstacle, 'other package managers', () => {
  const world = useWorld(async (world) => {
    world.npm = await startVerdaccio(world.folder);
    await world.npm.publish({
      name: 'scripted',
      version: '1.0.0',
      scripts: { postinstall: 'touch /tmp/script-ran' },
    });
    // Yarn 4 and pnpm 11 hold a release back for its first day.
    world.npm.backdate('scripted', '1.0.0', 30);
    world.routes['*'] = ({ url, headers }, response) =>
      httpRequest(
        new URL(url, world.npm.url),
        { headers: { ...headers, 'x-forwarded-proto': 'https' } },
        (answer) => answer.pipe(response.writeHead(answer.statusCode, answer.headers)),
      ).end();
  });
  const useMirror = (mirror) =>
    useStack(() =>
      world.stackOptions({
        packages: { npm: { mirror: mirror() } },
        sandbox: { bubblewrap: { expose: [TOOLS, dirname(LTS_BIN)] } },
      }),
    );
  const expectInstalled = ({ result, blocked }, scriptsRun) =>
    expect([result.stdout.text, blocked], result.stderr.text).toEqual([`1.0.0\n${scriptsRun}\n`, []]);

  describe('with a mirror over TLS', () => {
    const stack = useMirror(() => 'https://cdn.example.test/');

    test.each(Object.keys(programs))('%s installs through the proxy, with scripts off', async (name) =>
      expectInstalled(await stack().execute(allowing(['npm'], install(name), project)), 0),
    );

    test.each(['npm-12', 'pnpm-11', 'yarn-1'])("%s still runs the project's own pretest", async (name) => {
      const { result } = await stack().execute(allowing(['npm'], `${commandOf(name)} test`, project));
      expect(result.stdout.text).toMatch(/^pretest ran$/m);
    });

    test.each(['pnpm-11', 'yarn-1', 'yarn-4'])(
      '%s runs install scripts once they are allowed',
      async (name) =>
        expectInstalled(await stack().execute(allowing(['npm:scripts'], install(name), project)), 1),
    );
  });

  describe("with a plain mirror on the host's loopback", () => {
    const create = useEnvironments(useMirror(() => world.npm.url));

    test.each(['npm-12', 'pnpm-11', 'yarn-4'])('%s installs in a persistent environment', async (name) => {
      const environment = await create({
        ...project.environment,
        network: { mode: 'allowlist', allow: ['npm'] },
      });
      expectInstalled(await environment.execute(allowing(['npm'], install(name))), 0);
    });
  });
});
