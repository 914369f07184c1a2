import { expect, test } from 'vitest';
import { Baseline } from '../../dist/cli/copy/baseline.js';
import { runRequest } from '../../dist/cli/run-request.js';

test('one argument is a shell command, and several are an argv', () => {
  expect(runRequest(['ls | wc'], {}).actionPayload).toMatchObject({ command: 'ls | wc' });
  expect(runRequest(['ls', '-l'], {}).actionPayload).toMatchObject({ argv: ['ls', '-l'] });
});

test('flags become the fields of a request', () => {
  const request = runRequest(['true'], {
    variable: ['A=b=c'],
    volume: ['cache:/data:ro'],
    allow: ['npm'],
    memory: '256',
    timeout: '30s',
    verify: ['test -f out'],
  });
  expect(request).toMatchObject({
    actionPayload: { env: { A: 'b=c' } },
    environment: {
      volumes: { cache: { path: '/data', readOnly: true } },
      network: { mode: 'allowlist', allow: ['npm'] },
    },
    resourceBudget: { memoryMb: 256 },
    timeoutMs: 30_000,
    expectedEvidence: [{ probe: { actionPayload: { command: 'test -f out', env: { A: 'b=c' } } } }],
  });
});

test.each([
  [{ out: '.' }, '--out needs --collect'],
  [{ force: true }, '--force needs --out'],
  [{ all: true }, '--all needs --from'],
  [{ env: 'e', from: '.' }, '--from cannot go with --env'],
  [{ variable: ['=x'] }, 'is not NAME=VALUE'],
  [{ volume: ['cache'] }, 'is not NAME:PATH'],
  [{ memory: '1e3' }, 'is not a plain number'],
])('the flags %j are refused', (options, message) => {
  expect(() => runRequest(['true'], options)).toThrow(message);
});

test('a later baseline overrides an earlier one file by file, and changes neither', () => {
  const [earlier, later] = [new Baseline(), new Baseline()];
  for (const name of ['a', 'b']) earlier.set(name, `/host/${name}`, { sandbox: 'old', wentIn: true });
  later.set('b', '/host/b', { sandbox: 'new', wentIn: true });
  const versions = (baseline) => ['a', 'b'].map((name) => baseline.get(name, `/host/${name}`)?.sandbox);
  expect([earlier.with(later), earlier, later].map(versions)).toEqual([
    ['old', 'new'],
    ['old', 'old'],
    [undefined, 'new'],
  ]);
});
