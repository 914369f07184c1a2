import {
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { eventually, mustRun, processesWith, ROOT, uniqueSeconds } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { files, shell, succeeds, workspace } from '../support/stack.js';

const stack = useStack();
const writ = (...args) => stack().cli(args);
const submit = async (request, ...flags) => {
  const { code, stdout, stderr } = await stack().cli(['submit', '-', ...flags], {
    input: JSON.stringify(request),
  });
  return { code, stderr, ...JSON.parse(stdout || '{}') };
};

function folderWith(name, contents) {
  const folder = join(stack().folder, name);
  for (const [path, content] of Object.entries(contents)) {
    mkdirSync(dirname(join(folder, path)), { recursive: true });
    writeFileSync(join(folder, path), content);
  }
  return folder;
}

test('a terminal that has no size is told of progress in plain lines', async () => {
  const operationId = await stack().begin('echo go; sleep 10');
  expect(await stack().onTerminal(['wait', operationId])).toContain('writ: Running: execute');
});

describe('writ run', () => {
  test('passes on both streams and the exit code, and adds nothing', async () => {
    expect(
      await writ('run', '-e', 'A=b=c', '--', 'sh', '-c', 'echo "$A" "$0"; echo err >&2; exit 42', '--json'),
    ).toMatchObject({ code: 42, stdout: 'b=c --json\n', stderr: 'err\n' });
  });

  test.each([
    [['--timeout', '500ms', '--', 'sleep', '60'], 124, 'timeout'],
    [['--verify', 'test -e made', '--', 'true'], 1, 'evidence_failed'],
    [['--verify', 'test -e made', '--', 'touch', 'made'], 0, 'verified'],
    [['--image', 'writ-test/tools:1', '--', 'true'], 125, 'isolation_unavailable'],
    [['--timeout', '30', '--', 'true'], 2, 'not a duration'],
    [['--from', 'nowhere', '--', 'true'], 2, 'not a folder'],
    [['--memory', '1', '--', 'true'], 2, 'resourceBudget.memoryMb'],
    [['--frm', '.', '--', 'true'], 2, 'unknown option'],
  ])('%j exits %i', async (args, code, words) => {
    expect(await writ('run', ...args)).toMatchObject({
      code,
      stdout: '',
      stderr: expect.stringContaining(words),
    });
  });

  test('-i hands over stdin', async () => {
    expect((await stack().cli(['run', '-i', '--', 'tac'], { input: 'a\nb\n' })).stdout).toBe('b\na\n');
  });

  test('--from copies what git sees plus .git, and --all copies the rest', async () => {
    const folder = folderWith('project', {
      '.gitignore': '*.env\n',
      'kept.env': '',
      'local.env': '',
      'src/new.js': '',
    });
    symlinkSync('/etc/hostname', join(folder, 'link'));
    await mustRun(['sh', '-c', 'git init -q && git add -f kept.env'], { cwd: folder });
    const look = 'find . -path ./.git -prune -print -o ! -type d -printf "%p %y\\n" | sort | xargs';
    const seen = './.git ./.gitignore f ./kept.env f ./link l';
    expect((await writ('run', '--from', folder, '--', look)).stdout).toBe(`${seen} ./src/new.js f\n`);
    expect((await writ('run', '--from', folder, '--all', '--', look)).stdout).toBe(
      `${seen} ./local.env f ./src/new.js f\n`,
    );
  });

  test("checks this project's own checkout", async () => {
    // Without the tests' servers in .tools, which are several gigabytes.
    const checkout = join(stack().folder, 'checkout');
    const entries = readdirSync(ROOT).filter((name) => name !== '.tools');
    mkdirSync(checkout);
    await mustRun(['cp', '-a', ...entries, checkout], { cwd: ROOT });
    const flags = ['--from', checkout, '--all', '--memory', '3072', '--disk', '4096'];
    const result = await stack().cli(['run', ...flags, '--', 'npx', 'tsc', '--noEmit'], { timeout: 900_000 });
    expect(result).toMatchObject({ code: 0, stdout: '' });
  }, 900_000);

  test('--out writes the collected files with their modes, and through no link', async () => {
    const out = join(stack().folder, 'out');
    const make = ['--collect', 'bin', '--out', out, '--', 'mkdir bin; echo hi > bin/x; chmod 700 bin/x'];
    expect((await writ('run', ...make)).code).toBe(0);
    expect([readFileSync(join(out, 'bin/x'), 'utf8'), statSync(join(out, 'bin/x')).mode & 0o777]).toEqual([
      'hi\n',
      0o700,
    ]);

    const elsewhere = folderWith('elsewhere', { keep: '' });
    symlinkSync(elsewhere, join(out, 'door'));
    const { code, stderr } = await writ(
      'run',
      '--collect',
      '**',
      '--out',
      out,
      '--',
      'mkdir door; touch door/x',
    );
    expect([code, existsSync(join(elsewhere, 'x'))]).toEqual([1, false]);
    expect(stderr).toContain('symbolic link');
  });

  test('Ctrl-C stops the command', async () => {
    const seconds = uniqueSeconds(600);
    const started = async (child) =>
      (await eventually('the command', () => processesWith(`sleep\0${seconds}`).length)) &&
      child.kill('SIGINT');
    expect((await stack().cli(['run', '--', `sleep ${seconds}; true`], { started })).code).toBe(130);
    expect(processesWith(seconds)).toEqual([]);
  });
});

describe('operations', () => {
  test('submit exits by status', async () => {
    expect(await submit(shell('true', { expectedEvidence: [succeeds('true')] }))).toMatchObject({
      code: 0,
      status: 'verified',
    });
    expect(await submit(shell('exit 9'))).toMatchObject({ code: 1, status: 'failed' });
    expect(await submit(shell('true', { authorizationTicket: 'x' }))).toMatchObject({
      code: 3,
      status: 'rejected',
    });
    expect(await submit(shell('true', { timeout: 5 }))).toEqual({
      code: 2,
      stderr: expect.stringContaining('timeout: is an unknown key'),
    });
  });

  test('one operation can be followed, listed, cancelled and read back', async () => {
    const request = shell('echo out; echo err >&2; sleep 120', {
      operationId: 'followed',
      identity: { tenant: 'acme' },
    });
    const acme = (...args) => writ(...args, '--tenant', 'acme');
    expect(await submit(request, '--no-wait')).toMatchObject({
      code: 0,
      status: 'running',
      runId: 'followed',
    });
    const following = acme('logs', 'followed', '-f');
    await eventually('its output', async () => (await acme('logs', 'followed')).stderr);
    expect(JSON.parse((await acme('ls', '--status', 'running', '--since', '1h')).stdout)).toMatchObject([
      { operationId: 'followed' },
    ]);
    expect(JSON.parse((await acme('ls', '--target', 'shop')).stdout)).toEqual([]);
    expect((await writ('get', 'followed')).code).toBe(2);

    const { status, result } = JSON.parse((await acme('cancel', 'followed')).stdout);
    expect(status).toBe('cancelled');
    expect(await following).toMatchObject({ code: 0, stdout: 'out\n', stderr: 'err\n' });
    expect((await acme('wait', 'followed')).code).toBe(4);
    expect((await submit(request)).code).toBe(4);
    expect((await writ('artifact', 'get', result.stdout.uri)).stdout).toBe('out\n');
    expect(JSON.parse((await acme('get', 'followed', '--record')).stdout).identity.tenant).toBe('acme');
  });

  test('a ticket issued for a file fits that file, until it is revoked', async () => {
    const ticketFor = async (request) =>
      (
        await stack().cli(['ticket', 'issue', '-', '--ttl', '60s'], { input: JSON.stringify(request) })
      ).stdout.trim();
    for (const request of [shell('true', { operationId: 'named' }), shell('true')]) {
      expect((await submit({ ...request, authorizationTicket: await ticketFor(request) })).status).toBe(
        'completed',
      );
    }
    const authorizationTicket = await ticketFor(shell('true'));
    expect((await writ('ticket', 'revoke', authorizationTicket)).code).toBe(0);
    expect((await submit(shell('true', { authorizationTicket }))).error.code).toBe('ticket_revoked');
  });

  test('a file has one fingerprint, whether the CLI or plain HTTP carries it', async () => {
    const request = shell('true', { operationId: 'either-way' });
    const authorizationTicket = (await stack().http('POST', '/v1/tickets', request)).body.ticket;
    expect((await submit({ ...request, authorizationTicket })).status).toBe('completed');
    expect((await submit(request)).status).toBe('completed');
  });

  test("verify runs a request's checks and not its action", async () => {
    const check = { probe: files({ op: 'stat', path: 'a' }), expect: { '$.exists': true } };
    const verify = (document) => stack().cli(['verify', '-'], { input: JSON.stringify(document) });
    expect((await verify(shell('rm a', { ...workspace({ a: '' }), expectedEvidence: [check] }))).code).toBe(
      0,
    );
    expect((await verify([check])).code).toBe(1);
  });

  test('WRIT_URL and WRIT_TOKEN reach a gateway from another home', async () => {
    const WRIT_TOKEN = (await writ('token', 'create', '--tenant', 'far', '--role', 'runtime')).stdout;
    const env = { WRIT_HOME: join(stack().folder, 'unused'), WRIT_URL: stack().status.url, WRIT_TOKEN };
    expect((await stack().cli(['run', '--id', 'remote', '--', 'echo', 'hi'], { env })).stdout).toBe('hi\n');
    expect((await writ('get', 'remote', '--tenant', 'far')).code).toBe(0);
    expect(existsSync(env.WRIT_HOME)).toBe(false);
  });
});

describe('request files', () => {
  const yaml =
    'operationId: saved\nactionType: shell\nactionPayload:\n  command: |\n    echo é\n    cat /proc/sys/kernel/random/uuid\n';
  const json = JSON.stringify(
    shell('echo é\ncat /proc/sys/kernel/random/uuid\n', { operationId: 'saved' }),
    undefined,
    '\t',
  );
  const send = (input) => stack().cli(['submit', '-'], { input });

  test('with a BOM, CRLF, comments or as JSON, it is the same request', async () => {
    const clean = await send(yaml);
    expect(JSON.parse(clean.stdout).result.stdout.text).toMatch(/^é\n/);
    const crlf = (text) => text.replaceAll('\n', '\r\n');
    for (const saved of [`\ufeff${crlf(yaml)}`, `# why\n---\n${yaml}# the end`, `\ufeff${crlf(json)}`]) {
      expect((await send(saved)).stdout).toBe(clean.stdout);
    }
  });

  test.each([
    ['UTF-16', Buffer.from(`\ufeff${yaml}`, 'utf16le'), 'Save it as UTF-8'],
    ['a repeated key', `${yaml}actionType: files\n`, 'line 7'],
    ['tabs', yaml.replace('  command', '\tcommand'), 'Tabs'],
    ['nothing', '# only a comment\n', 'is empty'],
    ['an unquoted true', 'actionType: shell\nactionPayload: { command: true }', 'put it in quotes'],
  ])('%s gets a message that names the cause', async (_, input, words) => {
    expect(await send(input)).toMatchObject({ code: 2, stdout: '', stderr: expect.stringContaining(words) });
  });
});
