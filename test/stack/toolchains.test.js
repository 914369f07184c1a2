import { chmodSync, cpSync, mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { afterAll, expect, test } from 'vitest';
import { mustRun, temporaryFolder } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { shell } from '../support/stack.js';

// A home as nvm and pyenv leave it: private, with tools, shims and secrets side by side.
const home = temporaryFolder('user');
const prefix = join(home, '.nvm/versions/node/v20');
const shared = temporaryFolder('shared');
chmodSync(shared, 0o755);
for (const [path, content] of Object.entries({
  [join(home, '.ssh/key')]: 'secret',
  [join(prefix, 'etc/npmrc')]: 'secret',
  [join(prefix, 'lib/node_modules/tool.js')]: 'console.log("tool")',
  [join(home, 'shims/node')]: `#!/bin/sh\nexec ${prefix}/bin/node "$@"`,
  [join(shared, 'data')]: 'exposed\n',
})) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, content, { mode: 0o755 });
}
cpSync(process.execPath, join(prefix, 'bin/node'));
afterAll(() => {
  for (const folder of [home, shared]) rmSync(folder, { recursive: true });
});

const stack = useStack(() => ({
  env: { PATH: `${home}/shims:${process.env.PATH}` },
  config: { sandbox: { bubblewrap: { expose: [shared] } } },
}));
const outputOf = async (command) => (await stack().execute(shell(command))).result.stdout.text;

test('a Node behind a shim in a private home works, and shows nothing else of that home', async () => {
  const command = `node -p process.execPath; node ${prefix}/lib/node_modules/tool.js; cat ${home}/.ssh/key ${prefix}/etc/npmrc ${home}/shims/node`;
  expect(await outputOf(command)).toBe(`${prefix}/bin/node\ntool\n`);
});

test("the host's Python, npm and git work inside", async () => {
  const command =
    'python3 -c "import json, sqlite3, ssl, sys; print(sys.version)"; npm --version; git --version';
  const onHost = await mustRun(['sh', '-c', command], { cwd: '/' });
  expect(await outputOf(command)).toBe(onHost);
});

test('a folder that the operator exposes can be read and not written', async () => {
  expect(await outputOf(`cat ${shared}/data; touch ${shared}/data || echo refused`)).toBe(
    'exposed\nrefused\n',
  );
});
