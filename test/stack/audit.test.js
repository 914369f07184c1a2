import { createHash, verify } from 'node:crypto';
import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import canonicalize from 'canonicalize';
import Libsql from 'libsql';
import { beforeAll, describe, expect, test } from 'vitest';
import { eventually } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { shell, succeeds } from '../support/stack.js';
import { newId } from '../support/targets/index.js';

const sha256 = (bytes) => createHash('sha256').update(bytes).digest('hex');
const stack = useStack();
const at = (...names) => join(stack().folder, ...names);
const save = async (name, args) => writeFileSync(at(name), (await stack().cli(args)).stdout);
/** As an auditor: no home, no stack. */
const elsewhere = (args) =>
  stack().json([...args, '--key', 'key.pem'], { env: { WRIT_HOME: at('nowhere') } });
const failure = (message) => ({ code: 1, stderr: expect.stringMatching(message) });

beforeAll(() => save('key.pem', ['audit', 'key']));

describe('the audit log', () => {
  test('says who allowed what, in order, and holds no secret', async () => {
    const owner = stack().clientWith(stack().status.token, 'story');
    const token = await owner.createToken('runtime', 'agent');
    await owner.setSecret('password', 'not-for-the-log');
    await stack()
      .clientWith(token)
      .submit(shell('true', { operationId: 'told', identity: { subject: 'coder' } }), '60s');
    await stack()
      .clientWith(token)
      .issueTicket(shell('true', { operationId: 'long' }), '2d')
      .catch(() => {});
    const { stdout } = await stack().cli(['audit', 'ls', '--tenant', 'story']);
    expect(JSON.parse(stdout)).toMatchObject([
      { sequence: 1, event: 'token.created', actor: { role: 'owner' } },
      { event: 'secret.set' },
      {
        event: 'ticket.issued',
        operationId: 'told',
        actor: { name: 'agent' },
        details: { identity: { subject: 'coder' } },
      },
      { event: 'operation.admitted', operationId: 'told' },
      { event: 'operation.finished', details: { status: 'completed' } },
      { event: 'ticket.denied', operationId: 'long' },
    ]);
    for (const secret of [token, 'not-for-the-log']) expect(stdout).not.toContain(secret);
  });

  /** A tenant with six entries, of which a checkpoint that is kept elsewhere covers all. */
  async function newLog() {
    const tenant = `t${newId().slice(3, 11)}`;
    const owner = stack().clientWith(stack().status.token, tenant);
    await Promise.all([1, 2, 3, 4, 5, 6].map(() => owner.createToken('runtime')));
    await save('checkpoint.json', ['audit', 'checkpoint', '--tenant', tenant]);
    return tenant;
  }
  /** As someone who can write the ledger's file would. */
  function tamper(tenant, statements) {
    const ledger = new Libsql(join(stack().home, 'ledger.db'));
    ledger.exec(
      `PRAGMA busy_timeout = 5000; ${statements.replaceAll('WHERE', `WHERE tenant = '${tenant}' AND`)}`,
    );
    ledger.close();
  }
  const verifyLog = (tenant, ...more) => stack().json(['audit', 'verify', '--tenant', tenant, ...more]);
  const move = (from, to) => `UPDATE auditEntries SET sequence = ${to} WHERE sequence = ${from};`;

  test.each([
    [
      'an edited entry',
      `UPDATE auditEntries SET entry = replace(entry, 'runtime', 'admin') WHERE sequence = 3`,
      /entry 3 was edited/,
    ],
    ['a broken checkpoint', `UPDATE auditCheckpoints SET envelope = '{}' WHERE true`, /no signed envelope/],
    ['a dropped entry', 'DELETE FROM auditEntries WHERE sequence = 3', /entry 4 stands where 3 should/],
    ['a dropped beginning', 'DELETE FROM auditEntries WHERE sequence < 3', /entry 3 stands where 1 should/],
    [
      'two entries that changed places',
      move(2, 99) + move(3, 2) + move(99, 3),
      /entry 3 stands where 2 should/,
    ],
  ])('shows %s', async (_, statements, message) => {
    const tenant = await newLog();
    expect(await verifyLog(tenant)).toMatchObject({ code: 0, entries: 6, signedThrough: 6 });
    tamper(tenant, statements);
    expect(await verifyLog(tenant)).toMatchObject(failure(message));
  });

  test('shows a beginning that was cut behind a forged purge, though a checkpoint came after it', async () => {
    const tenant = await newLog();
    const { hash: previous } = await stack().clientWith(stack().status.token, tenant).admin.auditHead();
    const entry = canonicalize({ version: 1, tenant, sequence: 7, previous, event: 'tenant.purged' });
    tamper(
      tenant,
      `INSERT INTO auditEntries (tenant, sequence, hash, entry) VALUES ('${tenant}', 7, '${sha256(entry)}', '${entry}');
       UPDATE auditHeads SET sequence = 7, hash = '${sha256(entry)}' WHERE true`,
    );
    await stack().cli(['audit', 'checkpoint', '--tenant', tenant]);
    tamper(tenant, 'DELETE FROM auditEntries WHERE sequence < 7');
    expect(await verifyLog(tenant)).toMatchObject(failure(/entry 7 stands where 1 should/));
  });

  test('shows a tail that was cut with care, given a checkpoint, even once the log has grown again', async () => {
    const tenant = await newLog();
    tamper(
      tenant,
      `DELETE FROM auditEntries WHERE sequence > 4; DELETE FROM auditCheckpoints WHERE true;
       UPDATE auditHeads SET sequence = 4, hash = (SELECT hash FROM auditEntries WHERE sequence = 4) WHERE true`,
    );
    expect((await verifyLog(tenant)).code).toBe(0);
    expect(await verifyLog(tenant, '--checkpoint', 'checkpoint.json')).toMatchObject(
      failure(/its tail was cut/),
    );
    for (const name of ['a', 'b'])
      await stack().clientWith(stack().status.token, tenant).createToken('admin', name);
    expect(await verifyLog(tenant, '--checkpoint', 'checkpoint.json')).toMatchObject(
      failure(/entry 6 differs from its checkpoint/),
    );
  });

  test('verifies as an export with the public key alone, and not once it is rewritten whole', async () => {
    await save('log.jsonl', ['audit', 'export', '--tenant', await newLog()]);
    expect(
      await elsewhere(['audit', 'verify', 'log.jsonl', '--checkpoint', 'checkpoint.json']),
    ).toMatchObject({ code: 0, entries: 6 });
    let previous = '';
    const forged = readFileSync(at('log.jsonl'), 'utf8')
      .trim()
      .split('\n')
      .map((text) => {
        const line = JSON.parse(text.replace('runtime', 'admin'));
        line.entry.previous = previous;
        previous = sha256(canonicalize(line.entry));
        return JSON.stringify({ ...line, hash: previous });
      });
    writeFileSync(at('log.jsonl'), forged.join('\n'));
    expect(await elsewhere(['audit', 'verify', 'log.jsonl'])).toMatchObject(failure(/rewritten/));
  });
});

describe('a receipt', () => {
  const make = (operationId) =>
    stack().execute(
      shell('echo 42 > answer', {
        operationId,
        artifacts: ['answer'],
        expectedEvidence: [succeeds('grep 42 answer')],
      }),
    );

  test('is an in-toto Statement in a DSSE envelope, which binds ticket, manifest, outcome, evidence and artifacts', async () => {
    await make('bound');
    const [{ payloadType, payload, signatures }, record] = [
      await stack().client.receipt('bound'),
      await stack().client.record('bound'),
    ];
    const body = Buffer.from(payload, 'base64');
    const signed = Buffer.from(`DSSEv1 28 application/vnd.in-toto+json ${body.length} ${body}`);
    expect([
      payloadType,
      verify(null, signed, readFileSync(at('key.pem')), Buffer.from(signatures[0].sig, 'base64')),
    ]).toEqual(['application/vnd.in-toto+json', true]);
    expect(JSON.parse(body)).toMatchObject({
      _type: 'https://in-toto.io/Statement/v1',
      subject: [
        { name: 'request', digest: { sha256: record.ticket.fingerprint } },
        { name: 'file/answer', digest: { sha256: sha256('42\n') } },
      ],
      predicate: {
        ticket: record.ticket,
        manifest: record.manifest,
        outcome: { status: 'verified', effect: 'applied' },
        evidence: [{ passed: true }],
      },
    });
  });

  test('is given for a failure and a cancel too, and not before the end', async () => {
    const outcomeOf = async (id) =>
      JSON.parse(atob((await stack().client.receipt(id)).payload)).predicate.outcome;
    const id = await stack().begin('echo go; sleep 60');
    await expect(outcomeOf(id)).rejects.toThrow(/is running/);
    await stack().client.cancel(id);
    expect((await outcomeOf(id)).status).toBe('cancelled');
    expect((await outcomeOf((await stack().execute(shell('false'))).operationId)).error.code).toBe(
      'exit_nonzero',
    );
  });

  test('verifies with the stack stopped, and fails once a byte of an artifact, or of itself, is changed', async () => {
    await stack().released((await make('kept')).operationId);
    await stack().cli(['receipt', 'get', 'kept', '--out', 'proof']);
    await save('alone.json', ['receipt', 'get', 'kept']);
    await stack().cli(['down']);
    try {
      expect(await elsewhere(['receipt', 'verify', 'proof'])).toMatchObject({
        code: 0,
        checked: ['file/answer'],
      });
      writeFileSync(at('proof/artifacts/file/answer'), '43\n');
      expect(await elsewhere(['receipt', 'verify', 'proof'])).toMatchObject(
        failure(/is not the artifact file\/answer/),
      );
      rmSync(at('proof/artifacts/file'), { recursive: true });
      expect(await elsewhere(['receipt', 'verify', 'proof'])).toMatchObject(failure(/is missing/));

      expect(await stack().json(['receipt', 'verify', 'alone.json'])).toMatchObject({
        code: 0,
        checked: ['file/answer'],
      });
      const hash = sha256('42\n');
      writeFileSync(join(stack().home, 'artifacts/v1/local', hash.slice(0, 2), hash), '43\n');
      expect(await stack().json(['receipt', 'verify', 'alone.json'])).toMatchObject(
        failure(/is not the artifact/),
      );

      const envelope = JSON.parse(readFileSync(at('alone.json')));
      writeFileSync(
        at('alone.json'),
        JSON.stringify({ ...envelope, payload: btoa(atob(envelope.payload).replace('kept', 'kepT')) }),
      );
      expect(await elsewhere(['receipt', 'verify', 'alone.json'])).toMatchObject(failure(/was changed/));
      expect((await stack().json(['status', '--json'])).pids).toBeUndefined();
    } finally {
      await stack().up();
    }
  });

  test('outlasts a rotation of the audit key, and checkpoints come by themselves', async () => {
    await stack().execute(shell('true', { operationId: 'older' }));
    await stack().cli(['key', 'rotate', '--audit']);
    await stack().execute(shell('true', { operationId: 'newer' }));
    for (const id of ['older', 'newer']) await save(`${id}.json`, ['receipt', 'get', id]);
    expect((await elsewhere(['receipt', 'verify', 'newer.json'])).code).toBe(1);
    await save('key.pem', ['audit', 'key']);
    for (const id of ['older', 'newer'])
      expect((await elsewhere(['receipt', 'verify', `${id}.json`])).code).toBe(0);

    stack().configure({ sweep: { every: '1s' } });
    await stack().up();
    await eventually('a checkpoint of the end', async () => {
      const { sequence, signedThrough } = await stack().json(['audit', 'verify']);
      return sequence > 0 && signedThrough === sequence;
    });
  });
});
