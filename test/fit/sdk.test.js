import { randomBytes } from 'node:crypto';
import { mkdirSync, readdirSync, readFileSync, statSync, symlinkSync, writeFileSync } from 'node:fs';
import http from 'node:http';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { runInNewContext } from 'node:vm';
import { rolldown } from 'rolldown';
import { describe, expect, test } from 'vitest';
import { Writ } from '../../dist/client/index.js';
import { useEnvironments } from '../support/environments.js';
import { onLoopback } from '../support/network/sites.js';
import { eventually, mustRun, processesWith, ROOT, run, uniqueSeconds } from '../support/processes.js';
import { repositoryWith, writeFiles } from '../support/repositories.js';
import { useStack } from '../support/setups.js';
import { shell } from '../support/stack.js';
import { newId, useServer } from '../support/targets/index.js';
import { order, startShop } from '../support/targets/shop.js';
import { targetsAt } from '../support/tenant.js';

const shop = useServer(startShop);
const stack = useStack(() => ({ config: { targets: targetsAt(shop) } }));
useEnvironments(stack);
const connect = (more) => new Writ({ url: stack().status.url, token: stack().status.token, ...more });

describe('an environment', () => {
  test('runs commands, cells and a browser on one workspace, and is forked, reattached and closed', async () => {
    const writ = connect({ identity: { subject: 'coder' } });
    const env = await writ.createEnvironment();
    await env.files.write('site/index.html', '<h1>Pears</h1>');
    const serving = await env.run('python3 -m http.server 8000', { cwd: 'site', background: true });
    expect((await writ.api.record(serving.operationId)).identity.subject).toBe('coder');
    await eventually('the server', async () => (await env.execute('tcp', { port: 8000 })).result.open);
    expect((await env.browser([{ goto: 'http://localhost:8000' }])).result.text).toBe('Pears');
    await env.code('python', 'price = 6');
    expect((await env.code('python', 'price * 7')).result.value).toBe(42);

    const fork = await env.fork({ as: 'trial' });
    await fork.run(['rm', '-r', 'site']);
    expect([
      await fork.files.stat('site'),
      await (await connect().environment(env.id)).files.list(),
    ]).toMatchObject([undefined, [{ name: 'site', type: 'directory' }]]);
    const snapshot = await env.snapshot();
    await env[Symbol.asyncDispose]();
    await env.close();
    expect((await env.describe()).state).toBe('destroyed');
    expect(
      (await writ.execute(shell('cat site/*', { environment: { workspace: { snapshot } } }))).result.stdout
        .text,
    ).toBe('<h1>Pears</h1>');
  });

  test('gives back the exact bytes of a file of any size, and throws a code for what fails', async () => {
    const { files } = await connect().createEnvironment();
    for (const bytes of [0, 1000, 20_000_000].map((size) => randomBytes(size))) {
      await files.write('f', bytes);
      expect(bytes.equals(await files.readBytes('f'))).toBe(true);
    }
    const text = `\ufeff${'päron\r\n'.repeat(10_000)}`;
    await files.write('t', text);
    expect(await files.read('t')).toBe(text);
    await expect(files.read('absent')).rejects.toMatchObject({ name: 'WritError', code: 'not_found' });
    await expect(files.write('/usr/x', '')).rejects.toMatchObject({
      code: 'file_error',
      operationId: expect.any(String),
    });
    await expect(connect().environment('absent')).rejects.toMatchObject({ code: 'not_found' });
  });
});

describe("an environment's files", () => {
  const folderNamed = (name) => join(stack().folder, name);

  test('are written many at once, and listed, searched and read across pages', async () => {
    const env = await connect().createEnvironment();
    const names = Array.from({ length: 1200 }, (_, at) => `f${String(at).padStart(4, '0')}`);
    const [large, lines] = [randomBytes(1_000_000), names.map((name) => `${name.repeat(20)}\n`)];
    await env.files.writeMany({
      ...Object.fromEntries(names.map((name) => [`many/${name}`, `pear ${name}`])),
      large,
      long: lines.join(''),
      tool: { data: 'echo old', mode: '0755' },
    });
    expect(await env.files.edit('tool', 'old', 'new')).toBe(1);
    expect([
      (await env.run('./tool')).result.stdout.text,
      large.equals(await env.files.readBytes('large')),
    ]).toEqual(['new\n', true]);
    expect((await env.files.list('many', { operationId: newId() })).map(({ name }) => name)).toEqual(names);
    expect((await env.files.search({ pattern: '^pear' })).map(({ text }) => text.slice(5))).toEqual(names);
    expect(await env.files.search({ glob: 'many/*', limit: 1 })).toEqual([{ path: 'many/f0000' }]);
    expect(await env.files.read('long', { startLine: 2, endLine: 900 })).toBe(lines.slice(1, 900).join(''));
  });

  test('go in and come out as folders, with no loss of a commit or of a local edit', async () => {
    const given = { '.gitignore': '.env', '.env': 'private', 'src/[id].js': 'one', 'src/b.js': 'two' };
    const project = repositoryWith(folderNamed('project'), given);
    const env = await connect().createEnvironment();
    const printed = async (command) => (await env.run(command, { cwd: 'my [app]' })).result.stdout.text;
    await env.files.upload(project, 'my [app]');
    expect(await printed('ls -A; git commit -q --allow-empty -m inside')).toBe('.git\n.gitignore\nsrc\n');
    await env.files.upload(project, 'my [app]', { all: true });
    expect(await printed('cat .env; git log --format=%s')).toBe('privateinside\nfirst\n');

    await printed(
      'echo made > tool; chmod +x tool; printf 2 > src/b.js; ln -s src link; mkdir cache; touch cache/x',
    );
    const download = (more) => env.files.download('my [app]', project, { exclude: ['cache'], ...more });
    await expect(download()).rejects.toMatchObject({
      code: 'file_error',
      message: expect.stringContaining('src/b.js'),
    });
    expect(readdirSync(project).sort()).toEqual(['.env', '.git', '.gitignore', 'src']);
    expect(await download({ overwrite: true })).toEqual({
      written: ['src/b.js', 'tool'],
      skipped: [{ path: 'link', reason: 'symlink' }],
    });
    expect([
      readFileSync(join(project, 'src/b.js'), 'utf8'),
      statSync(join(project, 'tool')).mode & 0o100,
    ]).toEqual(['2', 0o100]);
    expect(await mustRun(['git', 'log', '--format=%s'], { cwd: project })).toBe('first\n');
  });

  test('are not downloaded through a link, and give up no secret', async () => {
    await stack().client.setSecret('api-key', 'a long value to keep');
    const env = await connect().createEnvironment();
    await env.files.writeMany({ 'out/leak': 'a long value to keep', 'out/sub/f': '' });
    await expect(env.files.read('out/leak', { endLine: 1 })).rejects.toMatchObject({
      code: 'content_withheld',
    });
    expect((await env.files.search({ pattern: 'keep' }))[0].text).toBe('*'.repeat(20));
    const [linked, outside] = ['linked', 'outside'].map((name) => writeFiles(folderNamed(name), {}));
    symlinkSync(outside, join(linked, 'sub'));
    await expect(env.files.download('out', linked, { overwrite: true })).rejects.toThrow(/symbolic link/);
    expect(readdirSync(outside)).toEqual([]);
    expect(await env.files.download('out', folderNamed('new/deep'))).toEqual({
      written: ['sub/f'],
      skipped: [{ path: 'leak', reason: 'withheld' }],
    });
    await expect(env.files.download('gone', outside)).rejects.toMatchObject({ code: 'not_found' });
    await expect(env.files.upload(folderNamed('gone'))).rejects.toMatchObject({ code: 'invalid_request' });
  });
});

describe('execute', () => {
  test('shows output while the command runs, and an abort ends its processes', async () => {
    const [seconds, stop, seen] = [uniqueSeconds(), new AbortController(), []];
    const running = connect().execute(
      shell(`printf '\\303'; sleep 0.5; printf '\\244\\n'; sleep ${seconds}`),
      {
        signal: stop.signal,
        onOutput: (text) => seen.push(text),
      },
    );
    await eventually('the output', () => seen.join('') === 'ä\n' && processesWith(seconds).length);
    stop.abort();
    expect([(await running).status, processesWith(seconds)]).toEqual(['cancelled', []]);
  });

  test('cancels the command if the caller throws at its output', async () => {
    const seconds = uniqueSeconds();
    const running = connect().execute(shell(`echo begun; sleep ${seconds}`), {
      onOutput: () => Promise.reject(new Error('Full')),
    });
    await expect(running).rejects.toMatchObject({ message: 'Full', operationId: expect.any(String) });
    expect(processesWith(seconds)).toEqual([]);
  });

  test('sends nothing once aborted, however early', async () => {
    const [id, stop] = [newId(), new AbortController()];
    await expect(connect().execute(order('bare', id), { signal: AbortSignal.abort() })).rejects.toMatchObject(
      { name: 'AbortError' },
    );
    const waiting = connect().execute(order('bank', id), { signal: stop.signal, onApproval() {} });
    stop.abort();
    expect([(await waiting).status, shop.of(id).sends, await stack().client.approvals.list()]).toEqual([
      'rejected',
      [],
      [],
    ]);
  });

  test('waits for an approval only when asked to', async () => {
    const request = order('bank', newId());
    expect((await connect().execute(request)).error).toMatchObject({
      code: 'approval_required',
      approvalId: expect.any(String),
    });
    const onApproval = ({ approvalId }) => stack().client.approvals.approve(approvalId);
    expect((await connect().execute(request, { onApproval })).status).toBe('completed');
  });

  test('sends again under the same id when answers are lost or cut off, and the target sees one', async () => {
    const mishaps = [
      (response) => response.destroy(),
      (response) =>
        response.writeHead(200, { 'Content-Type': 'application/json' }).write('{', () => response.destroy()),
    ];
    const flaky = await onLoopback(
      http.createServer(async (request, response) => {
        const {
          method,
          url,
          headers: { authorization },
        } = request;
        const answer = await fetch(stack().status.url + url, {
          method,
          headers: { authorization },
          body: method === 'POST' ? await buffer(request) : undefined,
        });
        const body = await answer.text();
        if (url.startsWith('/v1/operations') && mishaps.length > 0) return mishaps.shift()(response);
        response.writeHead(answer.status, { 'Content-Type': answer.headers.get('Content-Type') }).end(body);
      }),
    );
    const { operationId: ref, ...request } = order('bare', newId());
    const { status } = await connect({ url: `http://${flaky.address}` }).execute(request);
    await flaky.stop();
    expect([status, mishaps, shop.of(ref).sends.length]).toEqual(['completed', [], 1]);
    await expect(
      connect({ url: `http://${flaky.address}`, patienceMs: 0 }).execute(request),
    ).rejects.toMatchObject({
      code: 'gateway_unreachable',
      operationId: expect.any(String),
    });
  });

  test('creates one token, and rotates a key once, when the answer to each is lost', async () => {
    let calls = 0;
    const flaky = await onLoopback(
      http.createServer(async (request, response) => {
        const { host, connection, ...headers } = request.headers;
        const answer = await fetch(stack().status.url + request.url, {
          method: 'POST',
          headers,
          body: await buffer(request),
        });
        const body = await answer.text();
        if (++calls % 2) return response.destroy();
        response.writeHead(answer.status, { 'Content-Type': 'application/json' }).end(body);
      }),
    );
    const [{ api }, { admin }] = [connect({ url: `http://${flaky.address}` }), stack().client];
    const counts = async () => {
      const { keys, auditKeys } = await admin.keys();
      return [(await admin.listTokens()).length, keys.length, auditKeys.match(/BEGIN/g).length];
    };
    const before = await counts();
    const token = await api.createToken('runtime', 'once');
    await api.admin.rotateKey();
    await api.admin.rotateKey({ key: 'audit' });
    await flaky.stop();
    expect([calls, await counts()]).toEqual([6, before.map((count) => count + 1)]);
    expect((await stack().http('GET', '/v1/whoami', undefined, { token })).body.role).toBe('runtime');
    expect(await stack().client.createToken('runtime', 'once')).not.toBe(token);
  });

  test("does not take a proxy's JSON error for an answer", async () => {
    const proxy = await onLoopback(
      http.createServer((_, response) =>
        response.writeHead(502, { 'Content-Type': 'application/json' }).end('{"message":"Bad gateway"}'),
      ),
    );
    const asking = connect({ url: `http://${proxy.address}`, patienceMs: 0 }).api.get('any');
    await expect(asking.finally(() => proxy.stop())).rejects.toMatchObject({ code: 'gateway_unreachable' });
  });

  test('names a malformed request, and a missing address', async () => {
    await expect(connect().execute(shell(5))).rejects.toMatchObject({ code: 'invalid_request' });
    expect(() => connect({ url: 'localhost:8080' })).toThrow(/WRIT_URL/);
  });
});

test("the SDK runs with the web's globals alone", async () => {
  const bundle = await rolldown({ input: join(ROOT, 'dist/client/index.js'), platform: 'neutral' });
  const [{ code, moduleIds, imports }] = (await bundle.generate({ format: 'iife', name: 'sdk' })).output;
  expect([imports, moduleIds.filter((id) => id.includes('node_modules'))]).toEqual([[], []]);
  const web = { fetch, Headers, URL, Blob, TextDecoder, TextEncoder, crypto, atob, btoa, setTimeout };
  const sdk = runInNewContext(`${code}; sdk`, web);
  const seen = [];
  await new sdk.Writ(stack().status).execute(shell('echo hello'), { onOutput: (text) => seen.push(text) });
  expect(seen.join('')).toBe('hello\n');
});

test("its types follow actionType, the docs' samples compile under strict, and `await using` closes an environment", async () => {
  const folder = join(stack().folder, 'typed');
  mkdirSync(join(folder, 'node_modules'), { recursive: true });
  symlinkSync(ROOT, join(folder, 'node_modules/writ'));
  symlinkSync(join(ROOT, 'node_modules/@types'), join(folder, 'node_modules/@types'));
  writeFileSync(
    join(folder, 'main.mts'),
    `import { connect } from 'writ/local';
    const writ = await connect();
    {
      await using env = await writ.createEnvironment({ id: 'scoped' });
      const text: string | undefined = (await env.run('echo typed')).result?.stdout.text;
      console.log(text);
    }
    console.log((await writ.api.environment('scoped')).state);
    export async function neverCalled(): Promise<number | undefined> {
      // @ts-expect-error
      await writ.execute({ actionType: 'sql', actionPayload: { command: 'ls' } });
      // @ts-expect-error
      await writ.execute({ actionType: 'browser', actionPayload: { steps: [{ clik: 'a' }] } });
      return (await writ.execute({ actionType: 'http', actionPayload: { url: 'https://shop.test' } })).result?.status;
    }`,
  );
  const samples = ['README.md', 'docs/sdk.md'].flatMap((page) =>
    Array.from(
      readFileSync(join(ROOT, page), 'utf8').matchAll(/^```js\n(.*?)^```/gms),
      ([, code]) => code,
    ).filter((code) => /from 'writ(\/local)?'/.test(code)),
  );
  expect(samples).toHaveLength(3);
  for (const [at, code] of samples.entries()) writeFileSync(join(folder, `sample-${at}.mts`), code);
  const sources = readdirSync(folder).filter((name) => name.endsWith('.mts'));
  const flags = '--strict --skipLibCheck --module nodenext --target es2022 --lib esnext --types node'.split(
    ' ',
  );
  expect(
    (
      await run([process.execPath, join(ROOT, 'node_modules/typescript/bin/tsc'), ...flags, ...sources], {
        cwd: folder,
      })
    ).stdout,
  ).toBe('');
  expect(await mustRun([process.execPath, 'main.mjs'], { cwd: folder, env: stack().env })).toBe(
    'typed\n\ndestroyed\n',
  );
});

test('the examples in JavaScript and Python run', async () => {
  const { url, token } = stack().status;
  expect(await mustRun([process.execPath, join(ROOT, 'examples/sdk/fix.js')], { env: stack().env })).toBe(
    'fixed\nverified\n',
  );
  const env = { PATH: process.env.PATH, WRIT_URL: url, WRIT_TOKEN: token };
  expect(await mustRun(['python3', join(ROOT, 'examples/python/run.py')], { env })).toMatch(/^verified /);
});
