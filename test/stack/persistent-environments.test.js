import { mkdirSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, inject, test } from 'vitest';
import { tunnelsOf } from '../../dist/cli/tunnel.js';
import { terminate } from '../crash/support/disturbances.js';
import { dockerObstacle, dockerSettings, IMAGE } from '../support/docker-engine.js';
import {
  background,
  change,
  code,
  DESCRIBE_TREE,
  handleOn,
  isOpen,
  newName,
  ODD_TREE,
  TREE_DESCRIBED,
  toProcess,
  useEnvironments,
} from '../support/environments.js';
import { eventually, mustRun, processesWith, ROOT, uniqueSeconds } from '../support/processes.js';
import { describeUnless, useStack } from '../support/setups.js';
import { shell } from '../support/stack.js';
import { newId, useServer } from '../support/targets/index.js';
import { httpAction, order, startShop } from '../support/targets/shop.js';
import { useTemporal } from '../support/temporal.js';

const shop = useServer(startShop);
const configWith = (more) => ({ targets: shop.targets, ...more });
const allowing = (...allow) => ({ network: { mode: 'allowlist', allow } });

describe('a persistent environment', () => {
  const stack = useStack(() => ({ config: configWith() }));
  const temporal = useTemporal(stack);
  const create = useEnvironments(stack);
  const filesIn = async (snapshot) =>
    (await mustRun(['tar', '-t'], { input: await stack().bytesOf(snapshot) }))
      .split('\n')
      .filter((name) => /[^/]$/.test(name));

  describe('in time', () => {
    test.each([
      ['in the foreground', (command) => shell(command)],
      ['left with &', (command) => shell(`(${command}) &`)],
      [
        'started by a cell',
        (command) => code('python', `import subprocess; subprocess.Popen("${command}", shell=True)`),
      ],
    ])(
      'lets a silent job %s outlive idleSeconds, and is saved and reclaimed once that ends',
      async (_, job) => {
        const env = await create({ idleSeconds: 1.5 });
        await env.execute(job('sleep 5; touch finished ~/private'));
        const { endedFor, snapshot } = await env.until('destroyed');
        expect([endedFor, await filesIn(snapshot)]).toEqual([
          'idle',
          ['writ-snapshot.json', 'workspace/finished'],
        ]);
        await eventually('its sandbox to go', () => stack().sandboxes().length === 0);
      },
    );

    test('is stopped by ttlSeconds all the same, and can be resumed', async () => {
      const [env, seconds] = [await create({ ttlSeconds: 3, persistence: 'snapshot' }), uniqueSeconds()];
      const busy = await env.execute(shell(`echo kept > ~/f; sleep ${seconds}`));
      expect([busy.status, (await env.until('destroyed')).endedFor, processesWith(seconds)]).toEqual([
        'cancelled',
        'ttl',
        [],
      ]);
      expect((await env.execute(shell('true'))).error.message).toContain('writ env resume');
      await env.change('resume', { ttlSeconds: 600 });
      expect(await env.sh('cat ~/f')).toBe('kept\n');
    });

    test('that is ephemeral saves nothing, and gets a new timer from the sweep', async () => {
      const env = await create({ idleSeconds: 2, persistence: 'ephemeral' });
      await terminate(
        temporal.client(),
        `local/${env.created.operationId}/environment/${(await stack().client.record(env.created.operationId)).placement.sandboxId}`,
      );
      await sleep(3000);
      expect((await env.view()).state).toBe('ready');
      await stack().client.sweep();
      expect((await env.until('destroyed')).snapshot).toBeUndefined();
    });

    test("that was reclaimed gets its template's home back, and a larger disk if it asks", async () => {
      const name = newName();
      await stack().execute({
        actionType: 'template',
        actionPayload: { name, setup: 'echo tool > ~/tool; head -c 24M /dev/zero > big' },
      });
      const env = await create({ templateRef: name, idleSeconds: 1 }, { resourceBudget: { diskMb: 8 } });
      await env.until('destroyed');
      expect((await env.change('resume')).error.code).toBe('disk_full');
      await stack().cli(['env', 'resume', env.id, '--disk', '64', '--idle', '10m']);
      expect(await env.sh('cat ~/tool; wc -c < big')).toBe(`tool\n${24 << 20}\n`);
    });

    test('that cannot be saved is not destroyed', async () => {
      const env = await create({}, { resourceBudget: { diskMb: 16 } });
      await env.sh('echo precious > f; for n in 1 2 3; do truncate -s 15M sparse$n; done');
      expect(await env.change('destroy')).toMatchObject({
        status: 'failed',
        error: { code: 'snapshot_failed' },
      });
      expect(await env.sh('rm sparse*; cat f')).toBe('precious\n');
      expect((await env.change('destroy')).result.state).toBe('destroyed');
    });

    test('whose sandbox has vanished fails each action, and says that it was lost', async () => {
      const env = await create();
      const { sandboxId } = (await stack().released(env.created.operationId)).placement;
      rmSync(join(stack().home, 'sandboxes/bubblewrap/live', sandboxId, 'manifest.json'));
      for (const request of [shell('true'), code('python', '1'), isOpen(1).probe])
        expect(await env.execute(request)).toMatchObject({ status: 'failed', effect: 'none' });
      expect(await env.change('destroy')).toMatchObject({
        error: { code: 'sandbox_lost' },
        result: { state: 'destroyed' },
      });
    });

    test('keeps nothing of an action that has ended, and outlives a restart of everything', async () => {
      const env = await create();
      await Promise.all(Array.from({ length: 30 }, () => env.sh('echo >> count')));
      const { sandboxId } = (await stack().client.record(env.created.operationId)).placement;
      const kept = (name) => readdirSync(join(stack().home, 'sandboxes/bubblewrap/live', sandboxId, name));
      await eventually('the releases', () => kept('processes').length + kept('inputs').length === 0);
      const history = await temporal
        .client()
        .workflow.getHandle(`local/${env.created.operationId}/environment/${sandboxId}`)
        .fetchHistory();
      expect(history.events.length).toBeLessThan(20);

      const left = await env.execute(background('sleep 100'));
      await stack().cli(['down']);
      // As in a reboot: the holder and every supervisor are gone.
      for (const pid of [...processesWith(`markers/${sandboxId}`), ...processesWith(`sandbox-${sandboxId}`)])
        await mustRun(['sh', '-c', `kill -KILL -${pid} 2>/dev/null; true`]);
      await stack().up();
      await stack().client.sweep();
      expect(await Promise.all([1, 2, 3].map(() => env.sh('wc -l < count')))).toEqual([
        '30\n',
        '30\n',
        '30\n',
      ]);
      expect((await stack().client.get(left.operationId)).background).toMatchObject({
        running: false,
        stoppedFor: 'sandbox_lost',
      });
    });
  });

  describe('and who may use it', () => {
    test('belongs to one tenant and one run', async () => {
      const env = await create({ volumes: { own: 'v' } }, { runId: 'run-1' });
      const left = await env.execute(background('cat'));
      const { snapshot } = (await env.change('snapshot')).result;
      await stack().execute({ actionType: 'template', actionPayload: { name: 'own' } });
      const stranger = stack().clientWith(stack().status.token, 'other');
      const asked = [
        env.within(shell('true')),
        change(env.id, 'fork'),
        change(env.id, 'destroy'),
        toProcess(left.operationId, 'read'),
        shell('true', { environment: { workspace: { snapshot } } }),
        shell('true', { environment: { templateRef: 'own' } }),
      ];
      for (const request of asked)
        expect(await stranger.submit(request, '10s')).toMatchObject({
          status: 'rejected',
          error: { code: 'not_found' },
        });
      await expect(stranger.environment(env.id)).rejects.toMatchObject({ code: 'not_found' });
      expect([
        await stranger.listEnvironments(),
        await stranger.listTemplates(),
        await stranger.listVolumes(),
      ]).toEqual([[], [], []]);
      for (const request of asked.slice(0, 4))
        expect(await stack().execute({ ...request, runId: 'run-2' })).toMatchObject({
          status: 'rejected',
          error: { code: 'forbidden' },
        });
      expect((await env.execute({ ...shell('true'), runId: 'run-1' })).status).toBe('completed');
    });

    test.each([
      [['bare'], ['GET bare/orders/*'], 'completed'],
      [['bare:read'], ['bare'], 'rejected'],
      [['bare'], ['keyed'], 'rejected'],
      [['GET *.example.com/a/*'], ['GET x.example.com/a/b*'], 'completed'],
      [['GET *.example.com/a/*'], ['GET x.example.com/*'], 'rejected'],
      [['GET *.example.com'], ['x.example.com'], 'rejected'],
    ])('made with %j, an action with %j is %s', async (outer, inner, status) => {
      const env = await create(allowing(...outer));
      expect((await env.execute(shell('true', { environment: allowing(...inner) }))).status).toBe(status);
    });

    test("an action's ticket names the network that it gets, and so does one that types into a process", async () => {
      const env = await create(allowing('bare'));
      const left = await env.execute(background('cat'));
      const scopesOf = async (request) =>
        (await stack().client.record((await stack().execute(request)).operationId)).ticket.scopes;
      expect(await scopesOf(env.within(shell('true')))).toContain('bare:write');
      expect(await scopesOf(toProcess(left.operationId, 'write', { input: 'x' }))).toContain('bare:write');
      expect(await scopesOf(toProcess(left.operationId, 'read'))).toEqual(['sandbox:read']);
    });

    test("is resumed only under today's policy and preconditions", async () => {
      let isOpenForWork = true;
      shop.routes['/open'] = (_, response) => response.end(String(isOpenForWork));
      const preconditions = [{ probe: httpAction('http://keyed.test/open'), expect: { '$.body': 'true' } }];
      const env = await create(allowing('bare'), { preconditions });
      await env.change('pause');
      isOpenForWork = false;
      expect([(await env.change('resume')).error.code, (await env.view()).state]).toEqual([
        'precondition_failed',
        'paused',
      ]);
      expect((await env.change('fork')).error.code).toBe('precondition_failed');
      isOpenForWork = true;
      stack().configure(
        configWith({ targets: { ...shop.targets, bare: shop.target('bare', { risk: { write: 'high' } }) } }),
      );
      await stack().up();
      expect((await env.change('resume')).error.code).toBe('approval_required');
      const narrowed = await env.change('resume', allowing('bare:read'));
      expect(narrowed.result.drift.map(({ field }) => field)).toEqual(['networkPolicy']);
      stack().configure(configWith());
      await stack().up();
    });

    test('has one sandbox however many resume it, and a repeat outlives it', async () => {
      const env = await create();
      const request = stack().client.complete(env.within(shell('echo once')));
      await stack().execute(request);
      await env.change('pause');
      expect((await stack().execute(request)).result.stdout.text).toBe('once\n');
      const all = await Promise.all([1, 2, 3].map(() => env.change('resume')));
      expect(all.filter(({ status }) => status === 'completed')).toHaveLength(1);
      await eventually('the others to be released', () => stack().sandboxes().length === 1);
      expect((await stack().execute(change(env.id, 'create'))).error.code).toBe('name_taken');
    });

    test('is reached from the host only under a live ticket', async () => {
      const env = await create({ start: 'python3 -m http.server 8000', readiness: [isOpen(8000)] });
      const request = { operationId: newId(), ...change(env.id, 'forward', {}, { port: 8000 }) };
      const open = await tunnelsOf(stack().client, request);
      const tunnel = await open();
      await stack().client.revokeTicket((await stack().client.record(request.operationId)).ticket.jti);
      await tunnel.toArray();
      await expect(open()).rejects.toMatchObject({ code: 'ticket_revoked' });
      await expect((await tunnelsOf(stack().client, env.within(shell('true'))))()).rejects.toMatchObject({
        code: 'invalid_request',
      });
      await expect(
        (await tunnelsOf(stack().client, change(env.id, 'forward', {}, { port: 8001 })))(),
      ).rejects.toMatchObject({ code: 'target_unreachable' });
    });

    test.each([
      [shell('true', { environment: { ttlSeconds: 60 } }), /ttlSeconds: is only for a persistent/],
      [background('true'), /environment.id: is required for a background/],
      [change(undefined, 'pause'), /environment.id: is required/],
      [change(undefined, 'create', { volumes: { v: '/data' } }), /must be a folder below/],
      [
        change(undefined, 'create', {
          readiness: [{ ...isOpen(1), probe: httpAction('http://localhost/', { method: 'POST' }) }],
        }),
        /must not change/,
      ],
    ])('refuses %j', (request, message) => expect(stack().execute(request)).rejects.toThrow(message));

    test('refuses what only its creation can set, and a snapshot that is none', async () => {
      const env = await create();
      await expect(env.execute(shell('true', { environment: { workspace: {} } }))).rejects.toThrow(
        /cannot go with `id`/,
      );
      await expect(env.execute(shell('true', { resourceBudget: { memoryMb: 9000 } }))).rejects.toThrow(
        /cannot pass/,
      );
      const snapshot = await stack().client.upload(Readable.from([Buffer.from('just words')]));
      expect(
        (await stack().execute(change(undefined, 'create', { workspace: { snapshot } }))).error.message,
      ).toContain('not a snapshot');
    });
  });

  describe('on the command line', () => {
    test('is made from the example, listed, copied to and from, and has a shell', async () => {
      const { folder } = stack();
      const made = await stack().json([
        'env',
        'create',
        join(ROOT, 'examples/server/environment.yaml'),
        '-e',
        'A=b',
      ]);
      expect(made).toMatchObject({ code: 0, result: { environmentId: 'site', state: 'ready' } });
      expect(JSON.parse((await stack().cli(['env', 'ls'])).stdout)).toMatchObject([
        { environmentId: 'site', idleSeconds: 900 },
      ]);
      expect((await stack().json(['env', 'get', 'site'])).background).toMatchObject([
        { operationId: made.operationId },
      ]);

      mkdirSync(join(folder, 'in/[id]'), { recursive: true });
      writeFileSync(join(folder, 'in/[id]/tool (1).sh'), 'echo $A', { mode: 0o750 });
      for (const [from, to] of [
        ['in', 'site:copy'],
        ['in/[id]/tool (1).sh', 'site:public'],
        ['site:copy/[id]', 'out'],
        ['site:public/tool (1).sh', 'renamed'],
      ])
        expect(await stack().cli(['env', 'cp', from, to])).toMatchObject({ code: 0, stderr: '' });
      expect([
        readFileSync(join(folder, 'out/tool (1).sh'), 'utf8'),
        statSync(join(folder, 'renamed')).mode & 0o777,
      ]).toEqual(['echo $A', 0o750]);
      expect((await stack().cli(['env', 'cp', 'site:missing', '.'])).code).toBe(2);

      expect(
        await stack().cli(['run', '--env', 'site', '--', 'sh checks/page.sh && sh public/tool*']),
      ).toMatchObject({ code: 0, stdout: 'b\n' });
      expect(await stack().cli(['env', 'shell', 'site'], { input: 'cd copy\npwd\nexit 6\n' })).toMatchObject({
        code: 6,
        stdout: '/workspace/copy\n',
      });
      expect(await stack().onTerminal(['env', 'shell', 'site'], 'tty; exit\n')).toContain('/dev/pts/0');
    });

    test('builds templates that never change, and lists and removes volumes', async () => {
      const name = newName();
      const building = ['template', 'build', '--name', `${name}@3`, '--setup', 'echo building'];
      expect(await stack().json(building)).toMatchObject({
        code: 0,
        stderr: 'building\n',
        result: { templateRef: `${name}@3` },
      });
      expect(await stack().json(building)).toMatchObject({ code: 3, error: { code: 'name_taken' } });
      expect((await stack().cli(['template', 'ls'])).stdout).toContain(`${name}@3`);
      await stack().cli(['run', '--volume', `${name}:v`, '--', 'touch v/f']);
      expect((await stack().cli(['volume', 'ls'])).stdout).toContain(name);
      expect((await stack().cli(['volume', 'rm', name])).code).toBe(0);
      expect((await stack().cli(['run', '--volume', `${name}:v`, '--', 'ls v'])).stdout).toBe('');
    });
  });

  describe('writ replay', () => {
    const replay = (...args) => stack().json(['replay', ...args]);

    test('runs on the version that was recorded, or on another, and shows what differs', async () => {
      const name = newName();
      const version = (text) =>
        stack().execute({
          actionType: 'template',
          actionPayload: { name, setup: `echo ${text} > lib` },
          environment: { env: { V: text } },
        });
      await version('old');
      const { operationId } = await stack().execute(
        shell('cat lib given | tee out; printf $V', {
          environment: { templateRef: name, workspace: { files: { given: 'x' } } },
          artifacts: ['out'],
        }),
      );
      await version('new');
      expect(await replay(operationId)).toMatchObject({ code: 0, same: true, differences: [], drift: [] });
      const other = await replay(operationId, '--template', `${name}@2`);
      expect(other).toMatchObject({ code: 1, drift: [{ field: 'template' }] });
      expect(other.differences).toMatchObject([
        { field: 'result.stdout.text', was: 'old\nxold', now: 'new\nxnew' },
        { field: 'artifacts.out' },
      ]);
    });

    test('refuses what wrote to a target, and lets no replay write', async () => {
      const [wrote, reads] = [newId(), newId()];
      const post = (ref) => `curl -s http://bare.test/orders -d '{"ref":"${ref}"}'`;
      let hasWork = false;
      shop.routes['/work'] = (_, response) => response.writeHead(hasWork ? 200 : 404).end();
      await stack().execute(shell(post(wrote), { operationId: wrote, environment: allowing('bare') }));
      await stack().execute(
        shell(`curl -sf http://bare.test/work && ${post(reads)}`, {
          operationId: reads,
          environment: allowing('bare'),
        }),
      );
      const remote = await stack().execute(order('bare', newId()));
      for (const id of [wrote, remote.operationId])
        expect(await replay(id)).toMatchObject({
          code: 2,
          stderr: expect.stringContaining('not_replayable'),
        });
      hasWork = true;
      expect((await replay(reads)).blocked).toMatchObject([{ reason: 'read_only' }]);
      expect([shop.of(wrote).orders.length, shop.of(reads).orders.length]).toEqual([1, 0]);
    });

    test('leaves a persistent environment alone', async () => {
      const env = await create({ workspace: { files: { log: 'first\n' } } });
      const { operationId } = await env.execute(shell('echo more >> log; cat log'));
      expect([(await replay(operationId)).same, await env.sh('cat log')]).toEqual([true, 'first\nmore\n']);
    });
  });
});

describe('retention', () => {
  const stack = useStack(() => ({ config: { sweep: { every: '365d', retention: '1s' } } }));
  const create = useEnvironments(stack);

  test('spares what a template, a volume, a paused environment or a running process rests on', async () => {
    await stack().execute({ actionType: 'template', actionPayload: { name: 'base', setup: 'echo t > t' } });
    const [paused, live] = [await create({ volumes: { kept: 'v' } }), await create()];
    const { snapshot: older } = (await paused.change('snapshot')).result;
    await paused.sh('echo p > p; echo v > v/v');
    await paused.change('pause');
    const left = await live.execute(background('cat'));
    await sleep(1500);
    expect((await stack().client.sweep()).operationsExpired).toBeGreaterThan(3);
    await expect(stack().bytesOf(older)).rejects.toMatchObject({ code: 'not_found' });
    await paused.change('resume');
    const templated = await stack().execute(shell('cat t', { environment: { templateRef: 'base' } }));
    const echoed = await stack().execute(
      toProcess(left.operationId, 'write', { input: 'e', waitMs: 10_000 }),
    );
    expect([await paused.sh('cat p v/v'), templated.result.stdout.text, echoed.result.stdout.text]).toEqual([
      'p\nv\n',
      't\n',
      'e',
    ]);
  });
});

describeUnless(dockerObstacle(), 'two providers', () => {
  const stack = useStack(() => ({
    config: { sandbox: { ...dockerSettings(inject('dockerSocket')), provider: 'auto' } },
  }));
  const create = useEnvironments(stack);

  test('a snapshot taken on bubblewrap resumes on Docker, says what drifted, and comes back', async () => {
    const env = await create();
    await env.sh(ODD_TREE);
    await env.change('pause');
    const { result } = await env.change('resume', { isolation: 'container' });
    expect(result.drift).toContainEqual({ field: 'provider', was: 'bubblewrap', now: 'docker' });
    expect(await env.sh(DESCRIBE_TREE)).toBe(TREE_DESCRIBED);
    const back = await create({ workspace: { snapshot: (await env.change('snapshot')).result.snapshot } });
    expect([
      back.created.result.manifest.provider,
      await handleOn(stack(), back.id).sh(DESCRIBE_TREE),
    ]).toEqual(['bubblewrap', TREE_DESCRIBED]);
  });

  test('a template keeps the very image that it was built on', async () => {
    const built = await stack().execute({
      actionType: 'template',
      actionPayload: { name: 'imaged', setup: 'echo t > t' },
      environment: { imageRef: IMAGE },
    });
    const used = await stack().execute(shell('cat t', { environment: { templateRef: 'imaged' } }));
    const { image } = (await stack().client.record(used.operationId)).manifest;
    expect([used.result.stdout.text, image.reference]).toEqual([
      't\n',
      expect.stringContaining(built.result.manifest.image.digest),
    ]);
  });
});
