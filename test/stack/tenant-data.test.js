import { createHash } from 'node:crypto';
import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { startHolds } from '../crash/support/holds.js';
import { handleOn } from '../support/environments.js';
import { eventually, mustRun, processesWith, uniqueSeconds } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { change, Stack, shell } from '../support/stack.js';
import { filesWith } from '../support/stored-text.js';
import { newId, useServer } from '../support/targets/index.js';
import { order, startShop } from '../support/targets/shop.js';
import { useTemporal } from '../support/temporal.js';
import { furnish, targetsAt } from '../support/tenant.js';

const shop = useServer(startShop);
const config = () => ({ targets: targetsAt(shop), recovery: { answerWithin: '1s' } });

describe("a tenant's data", () => {
  const stack = useStack(() => ({ config: config() }));
  const temporal = useTemporal(stack);
  const at = (...names) => join(stack().folder, ...names);
  const linesOf = (part) =>
    readFileSync(at('out', `${part}.jsonl`), 'utf8')
      .trim()
      .split('\n')
      .map((line) => JSON.parse(line));
  // Without -a, grep skips the holes of a sparse disk image, and takes a NUL as the end of a line.
  let acme;
  let other;
  beforeAll(async () => {
    acme = await furnish(stack(), shop, 'acme', 'quince');
    other = await furnish(stack(), shop, 'acme-2', 'medlar');
    await other.settle();
    await other.destroy();
  });

  test('is exported in open formats, which verify with no stack, and with no secret and nothing of another tenant', async () => {
    expect((await stack().cli(['export', 'out', '--tenant', 'acme'])).code).toBe(0);
    expect(linesOf('operations').map(({ operationId }) => operationId)).toEqual(
      expect.arrayContaining(acme.operationIds),
    );
    const artifacts = linesOf('artifacts');
    for (const { sha256 } of artifacts)
      expect(
        createHash('sha256')
          .update(readFileSync(at('out/artifacts', sha256)))
          .digest('hex'),
      ).toBe(sha256);
    const snapshot = at('out/artifacts', artifacts.find(({ uri }) => uri === acme.snapshot).sha256);
    expect(await mustRun(['tar', '-tf', snapshot])).toContain('workspace/note');
    for (const part of ['approvals', 'environments', 'templates', 'volumes', 'secrets', 'profiles'])
      expect(linesOf(part), part).toHaveLength(1);
    for (const text of ['medlar', 'value-of-quince']) expect(await filesWith(at('out'), text)).toBe('');

    const offline = (args) =>
      stack().json([...args, '--key', 'out/audit-key.pem'], { env: { WRIT_HOME: at('nowhere') } });
    expect(await offline(['audit', 'verify', 'out/audit.jsonl'])).toMatchObject({ code: 0, tenant: 'acme' });
    writeFileSync(
      at('one.json'),
      JSON.stringify(linesOf('receipts').find(({ payload }) => atob(payload).includes('file/out'))),
    );
    expect(await offline(['receipt', 'verify', 'one.json', '--artifacts', 'out/artifacts'])).toMatchObject({
      code: 0,
      unchecked: [],
    });
    expect((await stack().cli(['export', 'out', '--tenant', 'acme'])).stderr).toContain('not empty');
  });

  test('is not purged unasked, by its own admin, or while an outcome is unknown', async () => {
    expect((await stack().cli(['purge', '--yes'])).code).toBe(2);
    expect((await stack().cli(['purge', '--tenant', 'acme'])).code).toBe(2);
    await expect(stack().clientWith(acme.token, 'acme').admin.purge()).rejects.toMatchObject({
      code: 'forbidden',
    });
    expect((await stack().cli(['purge', '--tenant', 'acme', '--yes'])).stderr).toContain('quince-lost');
    expect(await acme.client.get(acme.ran.operationId)).toEqual(acme.ran);
  });

  test('is purged from every file, process and history, with a signed list, and its ids never run again', async () => {
    await acme.settle();
    const seconds = uniqueSeconds();
    await acme.client.submit(shell(`sleep ${seconds}`));
    const direct = shell('echo quince', { operationId: 'by-temporal' });
    const underOneId = async (client, request) => {
      const run = await temporal.start(
        { ...request, authorizationTicket: await client.issueTicket(request) },
        'step-1',
      );
      return { status: (await run.result()).status, runId: run.firstExecutionRunId };
    };
    await underOneId(acme.client, direct);
    const foreign = await underOneId(other.client, shell('true', { operationId: 'by-temporal' }));
    await eventually('the command', () => processesWith(seconds).length);
    expect(await filesWith(stack().home, 'quince')).toMatch(/ledger.db.*temporal.db|temporal.db.*ledger.db/s);

    const { code, stdout } = await stack().cli(['purge', '--tenant', 'acme', '--yes']);
    writeFileSync(at('list.json'), stdout);
    const { list } = await stack().json(['receipt', 'verify', 'list.json']);
    expect([code, list]).toMatchObject([
      0,
      {
        tenant: 'acme',
        rows: { profiles: 1, secrets: 1, templates: 1, volumes: 1, environments: 1 },
        hostsPending: [],
      },
    ]);
    expect((await temporal.client().workflow.getHandle('step-1', foreign.runId).describe()).status.name).toBe(
      'COMPLETED',
    );
    expect(list.files).toContain(acme.ran.artifacts[0].sha256);
    expect([processesWith(seconds), stack().sandboxes()]).toEqual([[], []]);
    await expect(acme.client.list()).rejects.toMatchObject({ code: 'unauthenticated' });
    // Workflow ids, and so operationIds, stay in Temporal's task tables until it trims them.
    expect((await filesWith(stack().home, 'quince')).replace(/.*temporal\.db.*\n/g, '')).toBe('');
    expect(await filesWith(stack().home, /quince([^-]|$)/)).toBe('');

    expect(await stack().json(['audit', 'verify', '--tenant', 'acme'])).toMatchObject({
      code: 0,
      entries: 1,
    });
    const again = await stack()
      .clientWith(stack().status.token, 'acme')
      .submit(order('bare', 'quince-paid'), '60s');
    expect([again.error.code, shop.of('quince-paid').sends.length]).toEqual(['operation_conflict', 1]);
    expect(await other.client.get(other.ran.operationId)).toEqual(other.ran);
    expect(
      (
        await other.client.submit(
          shell('cat seed', { environment: { templateRef: `${other.template}@1` } }),
          '60s',
        )
      ).result.stdout.text,
    ).toBe('medlar\n');
  });
});

describe('a backup', () => {
  const holds = useServer(startHolds);
  const stack = useStack(() => ({ config: config(), env: holds.env }));

  test('of a running stack opens on another machine, where nothing runs twice', async () => {
    const done = await stack().execute(shell('echo kept > f', { operationId: 'done', artifacts: ['f'] }));
    await stack().client.setSecret('password', 'a long password');
    await stack().execute(change('dev', 'create', { workspace: { files: { note: 'paused' } } }));
    await handleOn(stack(), 'dev').change('pause');
    const unused = await stack().ticketed(order('bare', newId()));
    const inFlight = order('keyed', newId());
    holds.holdAt('execute.after-claim', inFlight.operationId);
    await stack().client.submit(inFlight);
    await eventually('the claim', () => holds.isHeld('execute.after-claim', inFlight.operationId));
    const folder = join(stack().folder, 'backup');
    expect((await stack().cli(['backup', folder])).code).toBe(0);
    // The world goes on after the backup.
    holds.letGo();
    await stack().final(inFlight.operationId);
    await stack().execute(unused);

    const copy = new Stack();
    try {
      expect((await copy.cli(['restore', folder])).stdout).toContain(`now unknown: ${inFlight.operationId}`);
      await copy.up();
      expect([await copy.client.get('done'), String(await copy.bytesOf(done.artifacts[0].uri))]).toEqual([
        done,
        'kept\n',
      ]);
      expect(await copy.client.listSecrets()).toMatchObject([{ name: 'password' }]);
      expect((await copy.execute(unused)).error.code).toBe('ticket_invalid');
      expect((await copy.execute(inFlight)).status).toBe('unknown');
      expect((await copy.client.reconcile(inFlight.operationId)).recovery.whyNotResent).toContain('backup');
      for (const { operationId } of [unused, inFlight]) expect(shop.of(operationId).sends).toHaveLength(1);
      expect(
        (await copy.client.resolve(inFlight.operationId, { effect: 'applied', reason: 'seen' })).status,
      ).toBe('completed');
      const env = handleOn(copy, 'dev');
      await env.change('resume');
      expect(await env.sh('cat note')).toBe('paused');
      await env.change('destroy');
      expect((await copy.json(['audit', 'verify'])).code).toBe(0);
    } finally {
      await copy.stop();
    }
  });

  test('never replaces a ledger unasked, and is refused when it broke off', async () => {
    const [folder, broken] = ['second', 'broken'].map((name) => join(stack().folder, name));
    await stack().cli(['backup', folder]);
    expect((await stack().cli(['restore', folder, '--force'])).stderr).toContain('writ down');
    await stack().cli(['down']);
    expect((await stack().cli(['restore', folder])).stderr).toContain('--force');
    mkdirSync(broken);
    expect((await stack().cli(['restore', broken, '--force'])).stderr).toContain('not a whole backup');
    expect((await stack().cli(['restore', folder, '--force'])).code).toBe(0);
    rmSync(folder, { recursive: true });
    const aside = readdirSync(stack().home).find((name) => name.startsWith('replaced-'));
    expect(readdirSync(join(stack().home, aside))).toContain('ledger.db');
    await stack().up();
    expect((await stack().execute(shell('true'))).status).toBe('completed');
  });

  test('does not bring back a token or a profile that was revoked after it', async () => {
    const cli = async (...args) => {
      const { code, stdout, stderr } = await stack().cli(args, { input: '{"cookies":[],"origins":[]}' });
      expect(code, stderr).toBe(0);
      return stdout.trim();
    };
    const newToken = (...args) => cli('token', 'create', '--role', 'admin', ...args);
    const tokens = [await newToken(), await newToken(), await newToken('--tenant', 'gone')];
    const statuses = () =>
      Promise.all(
        tokens.map(async (token) => {
          const headers = { Authorization: `Bearer ${token}` };
          return (await fetch(`${stack().client.connection.url}/v1/operations`, { headers })).status;
        }),
      );
    for (const name of ['kept', 'leaked']) await cli('profile', 'import', name, '-');
    const folder = join(stack().folder, 'before-revoking');
    await cli('backup', folder);
    await cli('token', 'revoke', createHash('sha256').update(tokens[1]).digest('hex').slice(0, 12));
    await cli('profile', 'revoke', 'leaked');
    await cli('purge', '--tenant', 'gone', '--yes');

    // The second restore replaces a ledger that knows of the revocations only through the first.
    for (const advice of ['back without their tokens: gone', 'stay revoked']) {
      await cli('down');
      expect(await cli('restore', folder, '--force')).toContain(advice);
      await stack().up();
      expect(await statuses()).toEqual([200, 401, 401]);
      expect(JSON.parse(await cli('profile', 'ls'))).toMatchObject([
        { name: 'kept', state: 'active' },
        { name: 'leaked', state: 'revoked' },
      ]);
      await cli('audit', 'verify');
    }

    await cli('down');
    writeFileSync(join(stack().home, 'ledger.db'), 'damaged'.repeat(1000));
    for (const suffix of ['-wal', '-shm']) rmSync(join(stack().home, `ledger.db${suffix}`), { force: true });
    expect(await cli('restore', folder, '--force')).toContain('Revoke and purge them again');
    await stack().up();
    expect(await statuses()).toEqual([200, 200, 200]);
  });
});
