import { cpSync, existsSync, mkdirSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { findTemporal } from '../../dist/local/temporal-program.js';
import { LTS_BIN, ltsObstacle, mustRun, ROOT, temporaryFolder } from '../support/processes.js';
import { describeUnless } from '../support/setups.js';
import { Stack } from '../support/stack.js';

const INSTALL_WITHIN_MS = 1_500_000;

describeUnless(ltsObstacle(), 'the package', () => {
  const folder = temporaryFolder('package');
  const clone = join(folder, 'clone');
  afterAll(() => rmSync(folder, { recursive: true, force: true }));

  /** A repository of the working tree, as a user would clone it. */
  beforeAll(async () => {
    const names = await mustRun(['git', 'ls-files', '-coz', '--exclude-standard'], { cwd: ROOT });
    for (const name of names.split('\0').filter((one) => one && existsSync(join(ROOT, one))))
      cpSync(join(ROOT, name), join(clone, name));
    const commit =
      'git init -q && git add -A && git -c user.name=Test -c user.email=test@writ.invalid commit -qm Copy';
    await mustRun(
      ['sh', '-c', `${commit} && (cp -al "$0" . 2>/dev/null || cp -a "$0" .)`, join(ROOT, 'node_modules')],
      { cwd: clone },
    );
  });

  function userWith(bin, ...more) {
    const user = new Stack({
      PATH: [...more, bin, dirname(findTemporal()), process.env.PATH].join(':'),
      // npm may need these to reach its registry.
      NODE_EXTRA_CA_CERTS: process.env.NODE_EXTRA_CA_CERTS,
      npm_config_prefer_offline: 'true',
      // npm 12 installs from git only when told to.
      npm_config_allow_git: 'all',
    });
    onTestFinished(() => user.stop());
    return {
      ...user,
      sh: (command, cwd = user.folder) =>
        mustRun(['sh', '-ec', command], { cwd, env: user.env, timeout: INSTALL_WITHIN_MS }),
    };
  }

  test("the README's `npm start` runs the demo in a clone", async () => {
    expect(await userWith(dirname(process.execPath)).sh('npm start', clone)).toContain(
      'The sandbox is gone, and its patch is not',
    );
  });

  test.each([
    [
      'its packed file',
      async (user) => join(user.folder, (await user.sh(`npm pack --silent '${clone}'`)).trim()),
    ],
    ['its git URL', () => `git+file://${clone}`],
  ])(
    'installed from %s, it runs the demo, the SDK and the console on this Node and on the current LTS',
    async (_, sourceFor) => {
      const project = join(temporaryFolder('project'), 'app');
      onTestFinished(() => rmSync(dirname(project), { recursive: true, force: true }));
      mkdirSync(project);
      writeFileSync(join(project, 'package.json'), '{ "type": "module" }');
      cpSync(join(ROOT, 'examples/sdk/fix.js'), join(project, 'fix.js'));
      const users = [dirname(process.execPath), LTS_BIN].map((bin) =>
        userWith(bin, join(project, 'node_modules/.bin')),
      );
      await users[0].sh(`npm install --no-audit --no-fund '${await sourceFor(users[0])}'`, project);
      expect(readdirSync(join(project, 'node_modules/writ'))).toContain('dist');
      expect(
        ['vitest', '@openai', 'writ/src'].filter((name) => existsSync(join(project, 'node_modules', name))),
      ).toEqual([]);
      for (const user of users) {
        expect(await user.sh('writ demo')).toContain('The sandbox is gone, and its patch is not');
        expect(await user.sh('node fix.js', project)).toBe('fixed\nverified\n');
        const { url } = JSON.parse(await user.sh('writ status --json'));
        const page = await (await fetch(`${url}/console`)).text();
        const stylesheet = await fetch(url + /href="([^"]+console\.css[^"]*)"/.exec(page)[1]);
        expect(await stylesheet.text()).toContain('prefers-color-scheme');
      }
    },
    INSTALL_WITHIN_MS,
  );
});
