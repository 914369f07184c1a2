// Systems whose programs differ from this one's, made by mounting over those programs in a private mount namespace.
import { mkdirSync, readFileSync, realpathSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, expect, test } from 'vitest';
import which from 'which';
import { diagnoseBrowser } from '../../dist/local/doctor/diagnose-browser.js';
import { UTILITIES } from '../../dist/sandboxes/host-paths.js';
import { isRoot, mustRun, ROOT, temporaryFolder } from '../support/processes.js';
import { describeUnless } from '../support/setups.js';

const folder = temporaryFolder('systems');
afterAll(() => rmSync(folder, { recursive: true, force: true }));

function program(name, script) {
  const path = join(folder, name);
  mkdirSync(join(path, '..'), { recursive: true });
  writeFileSync(path, `#!/bin/sh\n${script}\n`, { mode: 0o755 });
  return path;
}

/** Runs `body` with a `provider`, where each named program is replaced by a file. Gives what `body` returns. */
async function withPrograms(replacements, body, env) {
  const mounts = Object.entries(replacements).map(
    ([name, file]) => `mount --bind ${file} ${realpathSync(which.sync(name, { path: UTILITIES }))}`,
  );
  const script = `
    import { text } from 'node:stream/consumers';
    import { BubblewrapDriver } from '${ROOT}dist/sandboxes/bubblewrap/driver.js';
    import { SandboxProvider } from '${ROOT}dist/sandboxes/provider.js';
    import { contentOf } from '${ROOT}dist/sandboxes/content.js';
    import { budgetSchema } from '${ROOT}dist/request/environment.js';
    const provider = new SandboxProvider(new BubblewrapDriver({ stateFolder: '${folder}/state', maxOutputMb: 16, hostUid: 65533, expose: [], hide: [] }));
    const id = crypto.randomUUID();
    const create = () => provider.create(id, { budget: budgetSchema.parse({}) });
    try { console.log(JSON.stringify(await (async () => { ${body} })())); } finally { await provider.destroy(id); }`;
  const shell = ['unshare', '--mount', '/bin/sh', '-ec', [...mounts, 'exec "$@"'].join('\n'), 'sh'];
  return JSON.parse(
    await mustRun([...shell, process.execPath, '--input-type=module', '-e', script], { env }),
  );
}

test("Ubuntu's snap of Chromium does not pass for a browser, nor does one that cannot start", async () => {
  const link = join(folder, 'chromium');
  symlinkSync(program('snap', 'echo Chromium 130 snap'), link);
  const wrapper = program('chromium-browser', 'echo Chromium 130 snap; exit\nexec /snap/bin/chromium "$@"');
  for (const path of [link, wrapper]) {
    expect((await diagnoseBrowser(path)).problems).toMatchObject([
      {
        message: `${path} is a snap, which cannot run in a sandbox`,
        remedy: expect.stringContaining('browser.program'),
      },
    ]);
  }
  const broken = program('broken', 'echo libnss3.so is missing >&2; exit 127');
  expect((await diagnoseBrowser(broken)).problems[0].message).toContain('libnss3.so is missing');
  const real = program('chrome', 'echo Chromium 130');
  expect(await diagnoseBrowser(real)).toEqual({ details: [real], problems: [] });
});

describeUnless(isRoot ? undefined : 'needs root: `sudo npm run test:long`', 'on another system', () => {
  test.each([
    ['install', 'coreutils'],
    ['awk', 'gawk'],
    ['xargs', 'findutils'],
  ])('a missing %s is named, with its package', async (name, systemPackage) => {
    const error = await withPrograms(
      { [name]: '/dev/null' },
      'return create().catch(({ code, message }) => ({ code, message }))',
    );
    expect(error.code).toBe('isolation_unavailable');
    expect(error.message).toMatch(new RegExp(`^\`${name}\` not found.* ${systemPackage}`));
    expect(error.message).not.toContain('namespace');
  });

  test("without script, as on Fedora, only a terminal is refused, with dnf's line", async () => {
    program('fedora/dnf', '');
    for (const name of ['bwrap', 'unshare', 'mount'])
      symlinkSync(which.sync(name), join(folder, 'fedora', name));
    const { problems, refusal, exitCode } = await withPrograms(
      { script: '/dev/null' },
      `await create();
      const program = { command: 'exit 7' };
      const refusal = await provider.start(id, 'a', { program, terminal: { rows: 9, columns: 9 } }).catch((error) => error.message);
      await provider.start(id, 'b', { program });
      return { refusal, ...(await provider.diagnose()), ...(await (await provider.attach(id, 'b')).ended()) };`,
      { PATH: join(folder, 'fedora') },
    );
    expect(refusal).toMatch(/^`script` is not installed.*dnf install -y \/usr\/bin\/script$/);
    expect(problems).toContainEqual(expect.objectContaining({ remedy: 'dnf install -y /usr/bin/script' }));
    expect(exitCode).toBe(7);
  });

  // uutils' sync calls sync(2) unless it is given --data or --file-system. Its tail does not read again once --pid has ended.
  test('with uutils, a start flushes one folder, and a process gets the last bytes of its input', async () => {
    const calls = join(folder, 'sync.log');
    const sync = `[ "$1" = --version ] && echo 'sync (uutils coreutils) 0.8.0' || echo "$@" >>${calls}`;
    const stdout = await withPrograms(
      { sync: program('sync', sync), tail: program('tail', 'exit 0') },
      `await create();
      await provider.start(id, 'a', { program: { command: 'cat' }, stdin: contentOf('first '), takesInput: true });
      const attached = await provider.attach(id, 'a');
      await attached.write({ content: contentOf('second ') });
      await attached.write({ content: contentOf('last'), eof: true });
      await attached.ended();
      return text(await attached.output('stdout').read({ start: 0 }));`,
    );
    expect(stdout).toBe('first second last');
    expect(readFileSync(calls, 'utf8')).toBe(`--data ${folder}/state/markers\n`);
  });
});
