import { randomBytes } from 'node:crypto';
import { beforeAll, describe, expect, test } from 'vitest';
import { WebSocketServer } from 'ws';
import { background, code, handleOn, toProcess, useEnvironments } from '../support/environments.js';
import { allowing, secretNamed, useWorld } from '../support/network/world.js';
import { eventually, ROOT } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { files, shell, succeeds, workspace } from '../support/stack.js';
import { httpAction } from '../support/targets/shop.js';

const token = `tok-${randomBytes(12).toString('hex')}`;
const stars = (text) => '*'.repeat(text.length);
const SOURCE = 'import postgres\n';

const world = useWorld((world) => {
  new WebSocketServer({ server: world.secure.server }).on('connection', (socket) =>
    socket.send(Buffer.from(`\0${token}`)),
  );
});
const stack = useStack(() => {
  const target = (origin, secret) => ({
    origin,
    connectTo: world.secure.address,
    headers: { 'X-Key': secretNamed(secret) },
  });
  return world.stackOptions({
    targets: {
      shop: target('https://shop.test', 'token'),
      admin: target('https://git.test', 'word'),
      orders: { postgres: secretNamed('orders-url') },
    },
    sandbox: { bubblewrap: { expose: [`${ROOT}node_modules/ws`] } },
  });
});
const create = useEnvironments(stack);
const URL_PASSWORD = randomBytes(10).toString('hex');

beforeAll(async () => {
  const secrets = {
    token,
    word: 'postgres',
    umlauts: 'Größe-€-übermäßig-lang',
    'orders-url': 'postgres://app:import@orders.test/app',
    'other-url': `postgres://app:${URL_PASSWORD}@orders.test/app`,
  };
  for (const [name, value] of Object.entries(secrets)) await stack().client.setSecret(name, value);
});

function serving(body, headers = {}) {
  const path = `/${randomBytes(4).toString('hex')}`;
  world.routes[path] = (_, response) => response.writeHead(200, headers).end(body);
  return `https://shop.test${path}`;
}

describe('a secret that is an ordinary word', () => {
  test('changes nothing for an operation that cannot reach it', async () => {
    const url = serving(SOURCE);
    const printed = await stack().execute(
      allowing(['shop'], `echo import postgres; curl -s ${url} | tee app.py`, { artifacts: ['app.py'] }),
    );
    const read = await stack().execute(files({ op: 'read', path: 'a.py' }, workspace({ 'a.py': SOURCE })));
    expect([printed.result.stdout.text, printed.artifacts[0].scan, read.result.text]).toEqual([
      SOURCE + SOURCE,
      'clean',
      SOURCE,
    ]);
    expect(JSON.stringify([printed, read])).not.toContain('masked');
  });

  test('is masked for an operation that can, and in all that follows in its environment and its forks', async () => {
    const env = await create({ network: { mode: 'allowlist', allow: ['admin'] } });
    const offline = { network: { mode: 'none' } };
    const fork = handleOn(stack(), (await env.change('fork', offline)).result.environmentId);
    for (const observation of [
      await stack().execute(allowing(['admin'], 'echo postgres')),
      await env.execute(shell('echo postgres', { environment: offline })),
      await fork.execute(shell('echo postgres')),
    ])
      expect(observation.result.stdout).toMatchObject({ text: '********\n', masked: true });
  });
});

describe('a long secret', () => {
  const given = workspace({ key: `key: ${token}\n` });

  test('is masked for any operation, with a flag on just the stream, result and check that it changed', async () => {
    const expectedEvidence = [
      succeeds('cat key'),
      succeeds('true'),
      { probe: files({ op: 'read', path: 'key' }), expect: { '$.text': { contains: 'key: ***' } } },
    ];
    const { status, result, evidence } = await stack().execute(
      shell('echo fine; cat key >&2', { ...given, expectedEvidence }),
    );
    expect([status, result.stderr.text]).toEqual(['verified', `key: ${stars(token)}\n`]);
    expect([result, result.stdout, result.stderr, ...evidence].map(({ masked }) => masked)).toEqual([
      true,
      undefined,
      true,
      true,
      undefined,
      true,
    ]);
  });

  test('that is the password in a URL is masked alone, and the CLI says so', async () => {
    const { stdout, stderr } = await stack().cli(['run', '--', 'echo', URL_PASSWORD]);
    expect([stdout, stderr]).toEqual([
      `${stars(URL_PASSWORD)}\n`,
      expect.stringContaining('A secret in stdout was masked'),
    ]);
  });

  test("flags a cell's value, a listing, and each read of a background process that has it", async () => {
    const env = await create(given.environment);
    await env.sh('touch "$(cut -c6- key)"; mkfifo go');
    const value = await env.execute(code('python', 'open("key").read()'));
    const listing = await env.execute(files({ op: 'list' }));
    expect([value.result.masked, listing.result.masked]).toEqual([true, true]);

    const { operationId } = await env.execute(background('cat key; cat go; cat go; cat key'));
    const read = async () => {
      const { result } = await env.execute(toProcess(operationId, 'read', { waitMs: 30_000 }));
      return [result.stdout.text, result.stdout.masked, result.masked];
    };
    const flagged = [`key: ${stars(token)}\n`, true, true];
    expect(await read()).toEqual(flagged);
    await env.sh('echo fine > go');
    expect(await read()).toEqual(['fine\n', undefined, undefined]);
    await env.sh(': > go');
    await eventually('its end', async () => !(await stack().client.get(operationId)).background.running);
    expect(await read()).toEqual(flagged);
    expect((await stack().cli(['logs', operationId])).stderr).toContain('a secret in stdout was masked');
  });

  test('withholds a file from a read', async () => {
    const observation = await stack().execute(files({ op: 'read', path: 'key' }, given));
    expect(observation).toMatchObject({
      status: 'failed',
      effect: 'none',
      error: { code: 'content_withheld' },
    });
    expect(Object.keys(observation.result).sort().join()).toBe('bytes,exists,mode,sha256,type,withheld');
    expect(observation.result.withheld).toBe(true);
  });
});

describe('an answer that holds a secret', () => {
  const binary = Buffer.concat([Buffer.from([0, 1, 2]), Buffer.from(token), Buffer.from([3])]);
  const downloads = [
    [binary, { 'Content-Type': 'application/zip' }],
    [binary, { 'Content-Type': 'text/plain' }],
    [binary, {}],
    [token, { 'Content-Type': 'text/plain', 'Content-Disposition': 'attachment; filename=a.txt' }],
    [`echo ${token}`, { 'Content-Type': 'text/x-shellscript' }],
  ];

  test('is masked and flagged if it is a message', async () => {
    const url = serving(`{"key":"${token}"}`, { 'Content-Type': 'application/json' });
    const proxied = await stack().execute(allowing(['shop'], `curl -s ${url} | wc -c`));
    expect(proxied.warnings).toEqual([expect.stringContaining(`${url} was masked`)]);
    expect((await stack().execute(httpAction(url))).result).toMatchObject({
      masked: true,
      body: { key: stars(token) },
    });
    const inHeader = await stack().execute(httpAction(serving('fine', { 'X-Echo': token })));
    expect(inHeader.result).toMatchObject({ masked: true, headers: { 'x-echo': stars(token) } });
  });

  test('is cut off at the proxy if it is a download, and one with no secret arrives exactly', async () => {
    const clean = randomBytes(2000);
    const urls = downloads.map(([body, headers]) => serving(body, headers));
    const { result, blocked } = await stack().execute(
      allowing(
        ['shop'],
        `for url in ${urls.join(' ')}; do curl -s $url || echo cut; done
        curl -s ${serving(clean, { 'Content-Type': 'application/zip' })} | base64 -w0`,
      ),
    );
    expect(result.stdout.text).toBe('cut\n'.repeat(urls.length) + clean.toString('base64'));
    expect(blocked).toMatchObject([{ host: 'shop.test', reason: 'content_withheld', count: urls.length }]);
  });

  test('is withheld from an http action if it is a download', async () => {
    for (const [body, headers] of downloads) {
      const { error, result } = await stack().execute(httpAction(serving(body, headers)));
      expect([error.code, result.withheld, result.body, result.uri]).toEqual([
        'content_withheld',
        true,
        '',
        undefined,
      ]);
    }
  });

  test('ends a WebSocket if it is a binary message', async () => {
    const program = `new (require('${ROOT}node_modules/ws'))('wss://shop.test/', { agent: require('https').globalAgent })
      .on('message', () => console.log('message')).on('close', (code) => console.log(code))`;
    const { result, blocked } = await stack().execute(
      allowing(['shop'], 'node a.js', workspace({ 'a.js': program })),
    );
    expect([result.stdout.text, blocked[0].reason]).toEqual(['1006\n', 'content_withheld']);
  });
});

describe('a charset', () => {
  const fetched = async (body, type) =>
    (await stack().execute(httpAction(serving(body, { 'Content-Type': type })))).result;

  test('is decoded for the result, and the saved body stays as it came', async () => {
    const sent = Buffer.from('Köln', 'latin1');
    const { body, uri, bytes } = await fetched(sent, 'text/plain; charset=iso-8859-1');
    expect([body, bytes, await stack().bytesOf(uri)]).toEqual(['Köln', 4, sent]);
    const json = Buffer.from('{"city":"Köln"}', 'utf16le');
    expect((await fetched(json, 'application/json; charset="UTF-16"')).body).toEqual({ city: 'Köln' });
  });

  test('hides no secret', async () => {
    const wide = await fetched(Buffer.from(`<${token}>`, 'utf16le'), 'text/plain; charset=utf-16le');
    expect([wide.masked, wide.body, (await stack().bytesOf(wide.uri)).toString('utf16le')]).toEqual([
      true,
      `<${stars(token)}>`,
      `<${stars(token)}>`,
    ]);
    const legacy = Buffer.from('Größe-\x80-übermäßig-lang', 'latin1');
    const { masked, body, uri } = await fetched(legacy, 'text/plain; charset=windows-1252');
    expect([masked, body + (await stack().bytesOf(uri))]).toEqual([true, expect.stringMatching(/^\*+$/)]);
  });
});
