import { randomBytes } from 'node:crypto';
import { cpSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, beforeEach, describe, expect, test } from 'vitest';
import { MODEL_HOSTS, startModelApi } from '../support/agents/model-api.js';
import { agentsObstacle, startAgentRegistry } from '../support/agents/registry.js';
import { startCompanyProxy } from '../support/network/company-proxy.js';
import { startNameServer } from '../support/network/name-server.js';
import { makeCertificates } from '../support/network/sites.js';
import { mustRun, ROOT, run, temporaryFolder } from '../support/processes.js';
import { describeUnless, sandboxOfProject, useStack } from '../support/setups.js';
import { change } from '../support/stack.js';
import { openTerminal } from '../support/terminal.js';

const newKey = () => `made-up-${randomBytes(16).toString('hex')}`;
const FAULTY = '  return sum - percent;';
const FIXED = '  return sum - (sum * percent) / 100;';

describeUnless(agentsObstacle(), 'writ agent', () => {
  const servers = {};
  let folder;
  let caFile;
  beforeAll(async () => {
    folder = temporaryFolder('agents');
    const tls = makeCertificates(folder, MODEL_HOSTS);
    caFile = tls.caFile;
    servers.model = await startModelApi(tls);
    servers.registry = await startAgentRegistry();
    servers.names = await startNameServer([]);
    // Every public host leads to the stand-in, so the shipped targets are tested with no setting of their own.
    const { port } = servers.model;
    servers.company = await startCompanyProxy({ login: 'writ:password', plainPort: port, securePort: port });
  });
  afterAll(async () => {
    for (const server of Object.values(servers)) await server.stop();
    rmSync(folder, { recursive: true, force: true });
  });
  beforeEach(() => void servers.model.calls.splice(0));

  const stack = useStack(() => ({
    // No key of whoever runs the tests may be picked up.
    env: { ANTHROPIC_API_KEY: '', OPENAI_API_KEY: '', GEMINI_API_KEY: '' },
    config: {
      sandbox: sandboxOfProject(),
      egress: {
        ca: caFile,
        dns: [servers.names.address],
        proxy: { url: `http://${servers.company.address}`, basic: { user: 'writ', password: 'password' } },
      },
      packages: { npm: { mirror: servers.registry.url }, pypi: { mirror: 'http://mirror.test/' } },
      agents: {
        own: { command: ['sh', '-c'], env: { MOOD: 'calm' }, files: { '.config/own rc': "it's $HOME\n" } },
        absent: { package: 'no-such-agent', command: ['absent'] },
      },
    },
  }));
  const writ = (args, options) => stack().cli(args, options);

  async function newRepository(name) {
    const repository = join(stack().folder, name);
    cpSync(join(ROOT, 'examples/shop'), repository, { recursive: true });
    const commit =
      'git init -q && git add . && git -c user.name=A -c user.email=a@example.test commit -qm First';
    await mustRun(['sh', '-c', commit], { cwd: repository });
    return repository;
  }

  test('with no key, it says how to give one, and installs nothing', async () => {
    const { code, stderr } = await writ(['agent', 'claude']);
    expect([code, servers.registry.seen]).toEqual([125, []]);
    expect(stderr).toMatch(/secret_missing: .*`writ secret set anthropic-api-key`.*ANTHROPIC_API_KEY/);
  });

  describe.each([
    {
      name: 'claude',
      variable: 'ANTHROPIC_API_KEY',
      header: 'x-api-key',
      words: ['-p'],
      prompt: /bypass ?permissions/,
    },
    {
      name: 'codex',
      variable: 'OPENAI_API_KEY',
      header: 'authorization',
      words: ['exec'],
      prompt: /\/workspace/,
    },
    {
      name: 'gemini',
      variable: 'GEMINI_API_KEY',
      header: 'x-goog-api-key',
      words: ['-m', 'gemini-2.5-pro', '-p'],
      prompt: /Type your message/,
    },
  ])('$name', ({ name, variable, header, words, prompt }) => {
    test('fixes a repository through a broken stream, never sees the key, and the fix comes home', async () => {
      const { model } = servers;
      const key = newKey();
      const repository = await newRepository(name);
      const path = '/workspace/total.js';
      // Tool results reach the stand-in unmasked, so it would get any key that this search finds.
      const places = '/proc/[0-9]*/environ /proc/[0-9]*/cmdline /home/writ /tmp /.writ /workspace';
      const search = `find ${places} -name .local -prune -o -type f -print0 2>/dev/null | xargs -0 cat 2>/dev/null | tr '\\0' '\\n' | grep -aoE '(made-up|writ)-([0-9a-f]{32}|place.older)' | sort -u`;
      model.steps = [
        { run: 'node --test --test-reporter=tap' },
        { read: path },
        { edit: { path, before: FAULTY, after: FIXED } },
        { run: 'node --test --test-reporter=tap' },
        { run: search },
        { say: 'The discount is now a percentage.' },
      ];
      // Gemini CLI does not retry a stream that was cut off.
      model.breakNextStream(name === 'gemini' ? 'unavailable' : 'cut');

      const { code, stdout, stderr } = await writ(
        ['agent', name, '--from', repository, '--', ...words, 'Fix the total'],
        {
          env: { [variable]: key },
        },
      );
      expect({ code, stdout, stderr }).toMatchObject({
        code: 0,
        stdout: expect.stringContaining('The discount is now a percentage.'),
        stderr: expect.not.stringMatching(/blocked|in doubt/),
      });
      const [before, , , after, found] = model.calls.findLast(({ toolResults }) => toolResults).toolResults;
      expect([before, after]).toEqual([
        expect.stringContaining('# fail 1'),
        expect.stringContaining('# fail 0'),
      ]);
      expect(found).toContain('writ-placeholder');
      expect(model.calls.filter(({ broken }) => broken)).toHaveLength(1);
      for (const { headers, body } of model.calls) {
        expect(headers[header]).toContain(key);
        expect(JSON.stringify(body ?? '')).not.toContain(key);
      }

      const runTests = async () => (await run([process.execPath, '--test'], { cwd: repository })).code;
      expect(await runTests()).toBe(1);
      const [, id] = /writ apply (\S+)/.exec(stderr);
      expect((await stack().client.environment(id)).state).toBe('destroyed');
      expect(await writ(['apply', id])).toMatchObject({ code: 0 });
      expect(await runTests()).toBe(0);
      expect(await mustRun(['git', 'status', '--porcelain'], { cwd: repository })).toBe(' M total.js\n');
    });

    test('starts on a terminal with no question and no second install, and answers what is typed', async () => {
      servers.registry.seen.splice(0);
      servers.model.steps = [{ say: 'Forty-two.' }];
      const terminal = await openTerminal(stack(), [
        'agent',
        name,
        '--name',
        name,
        '--',
        ...words.slice(0, -1),
      ]);
      await terminal.shows(prompt);
      terminal.type('multiply');
      await terminal.shows(/multiply/);
      await terminal.typeUntil('\r', /Forty-two\./);
      await terminal.typeUntil('\x03', /workspace is kept/);
      await terminal.exitCode;
      expect((await stack().execute(change(name, 'destroy'))).status).toBe('completed');
      expect(terminal.text()).toContain('terminal restored');
      expect(terminal.text()).not.toMatch(/enter to confirm/i);
      expect(JSON.stringify(servers.model.calls)).toContain('multiply');
      expect(servers.registry.seen).toEqual([]);
    });
  });

  test("a user's own preset gets its files, variables, arguments and stdin, and gives its exit code", async () => {
    const script = 'cat ~/.config/own*; echo "$MOOD $A $0"; sha256sum; exit 9';
    const input = randomBytes(3_000_000);
    const sum = await mustRun(['sha256sum'], { input });
    expect(await writ(['agent', 'own', '-e', 'A=b', '--', script, '$(text); *'], { input })).toMatchObject({
      code: 9,
      stdout: `it's $HOME\ncalm b $(text); *\n${sum}`,
    });
  });

  test('--apply brings changes home only if the agent succeeds', async () => {
    const repository = await newRepository('applied');
    const work = (script) => writ(['agent', 'own', '--from', repository, '--apply', '--', script]);
    expect([(await work('touch bad; exit 4')).code, (await work('touch good')).code]).toEqual([4, 0]);
    expect(await mustRun(['git', 'status', '--porcelain'], { cwd: repository })).toBe('?? good\n');
  });

  test('--env goes on in an environment that was kept, and resumes a paused one', async () => {
    const state = async (id) => (await stack().client.environment(id)).state;
    await writ([
      'agent',
      'own',
      '--name',
      'again',
      '--keep',
      '--',
      'echo one >note; echo two >~/".config/own rc"',
    ]);
    await stack().execute(change('again', 'pause'));
    const { stdout } = await writ(['agent', 'own', '--env', 'again', '--', 'cat note ~/.config/own*']);
    expect([stdout, await state('again')]).toEqual(['one\ntwo\n', 'ready']);
    await stack().execute(change('again', 'destroy'));
    expect((await writ(['agent', 'own', '--env', 'again'])).stderr).toContain('start again with --from');
  });

  test.each([
    [['cursor'], 2, 'Use one of claude, codex, gemini, own'],
    [['own', '--from', 'nowhere'], 2, 'not a folder'],
    [['own', '--env', 'again', '--from', '.'], 2, '--env takes an environment as it is'],
    [['own', '--memory', '1'], 2, 'resourceBudget.memoryMb'],
    [['absent'], 125, 'agents.absent.package'],
  ])('%j exits %i', async (args, code, words) => {
    expect(await writ(['agent', ...args])).toMatchObject({ code, stderr: expect.stringContaining(words) });
  });

  test("an agent's rule allows no other write, and a plain host rule gets no key", async () => {
    await stack().client.setSecret('openai-api-key', newKey());
    const post = (rule, path) =>
      writ(['run', '--allow', rule, '--', `curl -s -d {} https://api.openai.com${path}`]);
    expect((await post('openai:read', '/v1/files')).stderr).toContain('read_only');
    expect(servers.model.calls).toEqual([]);
    await post('POST api.openai.com', '/v1/files');
    expect(servers.model.calls.map(({ url, headers }) => [url, headers.authorization])).toEqual([
      ['/v1/files', undefined],
    ]);
  });
});
