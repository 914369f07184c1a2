import { randomUUID } from 'node:crypto';
import { describe, expect, test } from 'vitest';
import { useEnvironments } from '../support/environments.js';
import { onEveryProvider } from '../support/setups.js';
import { files, shell, succeeds } from '../support/stack.js';

const installTool = (name, script) =>
  `mkdir -p ~/.local/bin && printf '#!%s\\n%s\\n' $(which sh) '${script}' > ~/.local/bin/${name} && chmod +x ~/.local/bin/${name}`;
const outputsOf = ({ evidence }) =>
  evidence.map(({ passed, output, unavailable }) => passed || output || unavailable || false);

onEveryProvider((stack, setup) => {
  const create = useEnvironments(stack);
  async function run(...args) {
    const id = randomUUID();
    await stack().cli(['run', '--id', id, ...args]);
    return stack().client.get(id);
  }

  describe('--verify', () => {
    test("finds a tool that the command put in the home, but not in place of the system's", async () => {
      const command = `${installTool('linter', 'echo linted')} && ${installTool('false', 'exit 0')}`;
      const observation = await run(
        '--verify',
        '[ "$(linter)" = linted ]',
        '--verify',
        'env false',
        '--',
        command,
      );
      expect(outputsOf(observation)).toEqual([true, false]);
    });

    test("changes neither the workspace nor the home, and cannot reach a server's socket in them", async () => {
      const env = await create({
        workspace: { files: { kept: 'kept\n', 'folder/file': '' } },
        start: `node -e "require('net').createServer(() => require('fs').writeFileSync('reached', '')).listen('server.sock')"`,
        readiness: [succeeds('test -e kept')],
      });
      await env.sh('echo home > ~/note; until [ -e server.sock ]; do sleep 0.1; done');
      const change = `echo more >> kept && echo more >> ~/note && chmod 0 kept && mv folder moved && touch new ~/new &&
        ! node -e "require('net').connect('server.sock').end()" 2>/dev/null`;
      const intact =
        '[ "$(cat kept ~/note)" = "$(printf "kept\\nhome")" -a -e folder/file -a ! -e new -a ! -e ~/new ]';
      expect(
        outputsOf(await run('--env', env.id, '--verify', change, '--verify', intact, '--', 'true')),
      ).toEqual([true, true]);
      expect(await env.sh(`${intact} && ls`)).toBe('folder\nkept\nserver.sock\n');
    });

    test("sees a template's files, with the command's changes on top", async () => {
      const setup = `touch stays goes; ${installTool('linter', 'echo linted')}`;
      expect((await stack().cli(['template', 'build', '--name', 'linted', '--setup', setup])).code).toBe(0);
      const check = '[ "$(echo * $(linter))" = "made stays linted" ] && rm stays';
      const env = await create({ templateRef: 'linted', readiness: [succeeds('rm stays')] });
      expect(
        outputsOf(
          await run('--env', env.id, '--verify', check, '--verify', check, '--', 'rm goes; touch made'),
        ),
      ).toEqual([true, true]);
    });

    // The other providers have no overlay, and copy.
    if (!setup.startsWith('bubblewrap')) return;
    test('makes no full copy', async () => {
      const command = 'mkdir node_modules && head -c 40000000 /dev/zero | tee ~/cache > node_modules/large';
      const check = 'test -s node_modules/large -a -s ~/cache && head -c 60000000 /dev/zero > /tmp/more';
      // A copy would leave no room for what the check writes.
      expect(outputsOf(await run('--disk', '100', '--verify', check, '--', command))).toEqual([true]);
    });
  });

  test('any other check gets a fresh home', async () => {
    const expectedEvidence = [succeeds('test ! -e ~/.local/bin/linter && ! command -v linter')];
    const observation = await stack().execute(shell(installTool('linter', 'true'), { expectedEvidence }));
    expect(observation.status).toBe('verified');
  });

  test('only a shell probe takes `home`', async () => {
    const check = { probe: files({ op: 'stat', path: 'a' }), expect: { '$.exists': false }, home: 'copy' };
    const { body } = await stack().http(
      'POST',
      '/v1/tickets',
      stack().client.complete(shell('true', { expectedEvidence: [check] })),
    );
    expect(JSON.stringify(body)).toContain('home: is only for a shell probe');
  });
});
