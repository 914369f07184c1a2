import { expect, test } from 'vitest';
import {
  change,
  DESCRIBE_TREE,
  FILE_SERVER,
  handleOn,
  isOpen,
  newName,
  ODD_TREE,
  TREE_DESCRIBED,
  useEnvironments,
} from '../support/environments.js';
import { digest } from '../support/network/registries.js';
import { eventually, uniqueSeconds } from '../support/processes.js';
import { onEveryProvider } from '../support/setups.js';
import { files, shell, succeeds } from '../support/stack.js';
import { httpAction } from '../support/targets/shop.js';
import { workloadsWith } from '../support/workloads.js';

onEveryProvider((stack) => {
  const create = useEnvironments(stack);
  const build = (name, setup, environment) =>
    stack().execute({ actionType: 'template', actionPayload: { name, setup }, environment });

  test('keeps its workspace, home and /tmp, and runs actions side by side', async () => {
    const env = await create({ workspace: { files: { a: 'first' } }, env: { GREETING: 'hello' } });
    await env.sh('echo h > ~/h; echo t > /tmp/t; mkfifo meeting');
    const both = await Promise.all([env.sh('cat meeting'), env.sh('echo $GREETING > meeting')]);
    expect([both[0], await env.sh('cat a ~/h /tmp/t')]).toEqual(['hello\n', 'firsth\nt\n']);
    const read = await env.execute({
      ...files({ op: 'read', path: 'a' }),
      artifacts: ['a'],
      expectedEvidence: [succeeds('rm a')],
    });
    expect(read).toMatchObject({ status: 'verified', runId: env.created.runId, artifacts: [{ path: 'a' }] });
    expect(await env.sh('cat a')).toBe('first');
  });

  test('is ready once its command, file, TCP and HTTP checks pass, also after a resume', async () => {
    const readiness = [
      { probe: files({ op: 'stat', path: 'began' }), expect: { '$.exists': true } },
      isOpen(8000),
      { probe: httpAction('http://localhost:8000/began'), expect: { '$.status': 200 } },
      succeeds('curl -sf localhost:8000/began'),
    ];
    const env = await create({ start: `sleep 1; echo once >> began; exec ${FILE_SERVER}`, readiness });
    expect((await env.execute(httpAction('http://127.0.0.1:8000/began'))).result.body).toBe('once\n');
    await env.change('pause');
    expect((await env.change('resume')).result).toMatchObject({
      state: 'ready',
      drift: [],
      workspaceId: env.created.result.workspaceId,
    });
    expect(await env.sh('curl -s localhost:8000/began')).toBe('once\nonce\n');
  });

  test('that does not become ready says why, and leaves nothing', async () => {
    const [id, seconds] = [newName(), uniqueSeconds()];
    const failed = await stack().execute(
      change(id, 'create', {
        start: `echo no config; sleep ${seconds}`,
        readiness: [{ ...isOpen(8000), withinMs: 1000 }],
      }),
    );
    expect(failed).toMatchObject({ status: 'failed', error: { code: 'not_ready' } });
    expect([
      (await stack().cli(['logs', failed.operationId])).stdout,
      await workloadsWith(stack(), seconds),
    ]).toEqual(['no config\n', []]);
    expect((await stack().client.environment(id)).state).toBe('failed');
    await create({ id });
  });

  test('is forked with modes, links and times, and the two then go their own ways', async () => {
    const parent = await create();
    await parent.sh(ODD_TREE);
    const child = handleOn(stack(), (await parent.change('fork')).result.environmentId);
    expect(await child.sh(DESCRIBE_TREE)).toBe(TREE_DESCRIBED);
    await child.sh('echo child >> d/tool; rm soft');
    await parent.sh('touch later');
    expect([
      await parent.sh(`cat soft; ${DESCRIBE_TREE}`),
      await child.sh('cat hard; ls later soft 2>/dev/null; true'),
    ]).toEqual([`run\n${TREE_DESCRIBED}`, 'run\nchild\n']);
  });

  test('stops all its work before it goes, and saves what that made', async () => {
    const [env, seconds] = [await create(), uniqueSeconds()];
    const left = await env.execute(shell(`setsid sleep ${seconds} & echo kept > f`));
    const id = await stack().begin(`echo half > g; echo go; sleep ${seconds}`, {
      environment: { id: env.id },
      artifacts: ['g'],
    });
    const { result } = await env.change('destroy');
    expect([
      result.state,
      await workloadsWith(stack(), seconds),
      (await stack().client.get(left.operationId)).background.running,
    ]).toEqual(['destroyed', [], false]);
    expect(await stack().client.get(id)).toMatchObject({ status: 'cancelled', artifacts: [{ path: 'g' }] });
    await eventually('its sandbox to go', () => stack().sandboxes().length === 0);
    const again = await stack().execute(
      shell('cat f g', { environment: { workspace: { snapshot: result.snapshot } } }),
    );
    expect(again.result.stdout.text).toBe('kept\nhalf\n');
    expect(await env.execute(shell('true'))).toMatchObject({
      status: 'rejected',
      error: { code: 'environment_unavailable' },
    });
  });

  test('gives one action less than its own budget, and survives its end', async () => {
    const env = await create();
    const greedy = await env.execute(
      shell('dd if=/dev/zero of=/dev/null bs=400M count=1000', {
        resourceBudget: { memoryMb: 64 },
      }),
    );
    expect([
      greedy.error.code,
      (await stack().client.record(greedy.operationId)).manifest.limits.memoryMb.value,
    ]).toEqual(['out_of_memory', 64]);
    expect(await env.sh('echo alive')).toBe('alive\n');
  });

  test('keeps what is read-only from being written, removed or swapped, also in a fork', async () => {
    const given = { 'spec/deep/a.test': 'a', 'spec/deep/other': 'o', 'vendor/lib': 'l', free: 'f' };
    const env = await create({ workspace: { files: given, readOnly: ['**/*.test', 'vendor/**'] } });
    const attempts = [
      'echo x > spec/deep/a.test',
      'rm -f spec/deep/a.test',
      'mv spec moved',
      'mv spec/deep moved',
      'touch vendor/new',
      'mv vendor moved',
      'chmod 777 vendor/lib',
      'ln vendor/lib alias',
    ];
    const tryAll = `${attempts.map((attempt) => `(${attempt}) 2>/dev/null && echo '${attempt}'`).join('\n')}\necho + >> free; echo + >> spec/deep/other; cat spec/deep/a.test vendor/lib free`;
    await env.sh('ln -s free later.test');
    const fork = handleOn(stack(), (await env.change('fork')).result.environmentId);
    expect([await env.sh(tryAll), await fork.sh(tryAll)]).toEqual(['alf+\n', 'alf+\n']);
    expect((await env.execute(files({ op: 'write', path: 'vendor/lib', content: 'x' }))).error.code).toBe(
      'file_error',
    );
  });

  test('with the whole workspace read-only, or a glob that matches nothing', async () => {
    const once = (readOnly) =>
      stack().execute(
        shell('touch /tmp/fine && ! touch new && cat a', {
          environment: { workspace: { files: { a: 'a' }, readOnly } },
        }),
      );
    expect((await once(['**'])).result.stdout.text).toBe('a');
    expect((await once(['tests'])).error).toMatchObject({
      code: 'provision_failed',
      message: expect.stringContaining('matches no file'),
    });
  });

  test('can be mended after an action has locked its workspace', async () => {
    const env = await create();
    await env.sh('chmod 000 /workspace');
    await env.execute({
      actionType: 'shell',
      actionPayload: { command: 'chmod 755 /workspace', cwd: '/tmp' },
    });
    expect(await env.sh('pwd')).toBe('/workspace\n');
  });

  test('a new volume starts with the files in its place', async () => {
    const volumes = { [newName()]: 'data' };
    await stack().execute(
      shell('true', { environment: { volumes, workspace: { files: { 'data/x': 'given' } } } }),
    );
    expect(
      (await stack().execute(shell('cat data/x', { environment: { volumes } }))).result.stdout.text,
    ).toBe('given');
  });

  test('a volume outlives its sandboxes, and has one writer at a time', async () => {
    const name = newName();
    const using = (command, volume = '~/cache') =>
      stack().execute(shell(command, { environment: { volumes: { [name]: volume } } }));
    await using('echo one > ~/cache/log');
    const env = await create({ volumes: { [name]: 'cache' } });
    await env.sh('echo two >> cache/log');
    expect((await using('true')).error.code).toBe('volume_in_use');
    expect(
      (await using('cat c/log; echo lost >> c/log', { path: 'c', readOnly: true })).result.stdout.text,
    ).toBe('one\n');
    await env.change('pause');
    await using('echo three >> ~/cache/log');
    await env.change('resume');
    expect(await env.sh('cat cache/log')).toBe('one\ntwo\nthree\n');
  });

  test('a template is built once, never changes, and is untouched by those that use it', async () => {
    const name = newName();
    const lock = { workspace: { files: { 'package-lock.json': '{}' } }, env: { FROM_TEMPLATE: 'yes' } };
    const first = await build(name, [ODD_TREE, 'echo $RANDOM$RANDOM > stamp'], lock);
    expect(first.result.templateRef, JSON.stringify(first)).toBe(`${name}@1`);
    const env = await create({ templateRef: name });
    const stamp = await env.sh('cat stamp');
    expect(await env.sh(DESCRIBE_TREE)).toBe(TREE_DESCRIBED);
    await env.sh('echo changed > stamp; mv empty full; rm d/tool ~/note');
    expect((await build(name, 'echo second > stamp', { templateRef: name })).result.templateRef).toBe(
      `${name}@2`,
    );

    const on = (templateRef) =>
      stack().execute(
        shell('cat stamp d/tool; echo $FROM_TEMPLATE', {
          environment: { templateRef },
          expectedEvidence: [succeeds('cat ~/note stamp')],
        }),
      );
    const [old, latest] = [await on(`${name}@1`), await on(name)];
    expect([old.status, old.result.stdout.text, latest.result.stdout.text]).toEqual([
      'verified',
      `${stamp}run\nyes\n`,
      'second\nrun\nyes\n',
    ]);
    const { manifest } = await stack().client.record(old.operationId);
    expect(manifest).toMatchObject({
      template: `${name}@1`,
      lockfiles: { 'package-lock.json': digest('sha256', '{}') },
      variables: ['FROM_TEMPLATE'],
      networkPolicy: expect.any(String),
    });
    expect(manifest.tools.node ?? '').toBe((await env.sh('node -p process.versions.node || true')).trim());
    expect(Boolean(manifest.overlay)).toBe(manifest.provider === 'bubblewrap');
    await env.change('pause');
    await env.change('resume');
    expect(await env.sh('cat stamp; ls -d full d/tool ~/note 2>/dev/null; true')).toBe('changed\nfull\n');
  });

  test('a set-up that fails makes no template', async () => {
    const name = newName();
    expect(await build(name, ['echo one; false; echo two', 'echo three'])).toMatchObject({
      status: 'failed',
      result: { stdout: { text: 'one\n' } },
    });
    expect(await stack().execute(shell('true', { environment: { templateRef: name } }))).toMatchObject({
      status: 'rejected',
      error: { code: 'not_found' },
    });
  });
});
