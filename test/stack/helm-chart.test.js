// What needs no cluster. test/kubernetes/helm.test.js installs the chart.

import { existsSync, readdirSync, readFileSync, rmSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, expect, test } from 'vitest';
import { parse, parseAllDocuments } from 'yaml';
import { configSchema } from '../../dist/config/config.js';
import { locateHome } from '../../dist/config/home.js';
import { CHART, program } from '../support/kubernetes/layout.js';
import { mustRun, ROOT, run, temporaryFolder } from '../support/processes.js';
import { describeUnless } from '../support/setups.js';

const folder = temporaryFolder('chart');
afterAll(() => rmSync(folder, { recursive: true }));

const REQUIRED = [
  'image.repository=writ',
  'config.temporal.address=temporal:7233',
  'config.artifacts.s3.bucket=writ',
];

const helm = (command, settings) =>
  run([program('helm'), ...command, CHART, '-n', 'apps', ...settings.flatMap((one) => ['--set', one])], {
    env: { HOME: folder },
  });

async function render(...settings) {
  const { stdout, stderr } = await helm(['template', 'writ'], [...REQUIRED, ...settings]);
  expect(stderr).toBe('');
  return parseAllDocuments(stdout).map((document) => document.toJS());
}

const podOf = (objects, role) =>
  objects.find(({ metadata, spec }) => metadata.name === `writ-${role}` && spec?.template).spec.template;

const obstacle = existsSync(program('helm')) ? undefined : 'needs Helm: put `micromamba` on PATH';

describeUnless(obstacle, 'the Helm chart', () => {
  test("passes Helm's lint, and has the package's version", async () => {
    expect(await helm(['lint', '--strict'], REQUIRED)).toMatchObject({ code: 0 });
    const { version } = JSON.parse(readFileSync(join(ROOT, 'package.json'), 'utf8'));
    expect(parse(readFileSync(join(CHART, 'Chart.yaml'), 'utf8'))).toMatchObject({
      version,
      appVersion: version,
    });
  });

  test("makes a writ.yaml that Writ accepts, with the user's settings", async () => {
    const objects = await render(
      'config.quotas.tenant.running=1000000',
      'config.host.slots=7',
      'host.drainSeconds=90',
    );
    process.env.LEDGER_URL = 'postgres://writ:a%40b@db/writ';
    const { data } = objects.find(({ kind }) => kind === 'ConfigMap');
    expect(configSchema(locateHome(folder)).parse(parse(data['writ.yaml']))).toMatchObject({
      ledger: { postgres: process.env.LEDGER_URL },
      host: { slots: 7, drainFor: 90_000 },
      quotas: { tenant: { running: 1_000_000 } },
      sandbox: { provider: 'kubernetes', kubernetes: { namespace: 'writ-sandboxes' } },
    });
    expect(podOf(objects, 'host').spec.terminationGracePeriodSeconds).toBeGreaterThan(96);
  });

  test("holds no secret, and grants nothing outside the sandboxes' namespace", async () => {
    const objects = await render();
    const sensitive = objects.filter(({ kind }) => /Role|Secret/.test(kind));
    expect(sensitive.map(({ kind, metadata }) => [kind, metadata.namespace])).toEqual([
      ['Role', 'writ-sandboxes'],
      ['RoleBinding', 'writ-sandboxes'],
    ]);
    const holdings = ['gateway', 'control', 'host'].map((role) => {
      const { volumes, automountServiceAccountToken } = podOf(objects, role).spec;
      const keys = volumes.find(({ name }) => name === 'keys').secret.items.map(({ key }) => key);
      return [
        automountServiceAccountToken,
        keys.includes('audit-key.json'),
        keys.includes('installation.json'),
      ];
    });
    expect(holdings).toEqual([
      [false, true, true],
      [false, true, false],
      [true, false, false],
    ]);
  });

  test('replaces the pods when a setting or a file changes, and only then', async () => {
    const renders = await Promise.all(
      [[], ['service.port=80'], ['config.host.slots=2'], ['files.rules=x']].map((one) => render(...one)),
    );
    const [first, ...others] = renders.map((objects) => JSON.stringify(podOf(objects, 'host')));
    expect(others.map((pod) => pod === first)).toEqual([true, false, false]);
  });

  test.each([
    ['image.repository=', '/image/repository'],
    ['config.temporal.address=', '/config/temporal/address'],
    ['config.ledger.postgres=postgres://writ:password@db/writ', '/config/ledger/postgres'],
    ['config.artifacts.s3.credentials.secretAccessKey=key', 'secretAccessKey'],
    ['config.host.name=one', 'Each host has the name of its pod'],
    ['config.sandbox.kubernetes.namespace=other', 'Set sandboxes.namespace'],
    ['sandboxes.namespace=apps', "must not be the release's namespace"],
    ['host.replica=3', 'replica'],
  ])('refuses %s', async (setting, reason) => {
    const { code, stderr } = await helm(['template', 'writ'], [...REQUIRED, setting]);
    expect([code, stderr]).toEqual([1, expect.stringContaining(reason)]);
  });
});

test('`writ key generate` writes private files, replaces none, and adds an audit key only to the old ones', async () => {
  const keys = join(folder, 'keys');
  const generate = [process.execPath, join(ROOT, 'dist/cli/main.js'), 'key', 'generate', keys];
  const contents = () =>
    Object.fromEntries(readdirSync(keys).map((name) => [name, readFileSync(join(keys, name), 'utf8')]));
  expect((await run([...generate, '--rotate-audit'])).stderr).toContain('There is no');
  await mustRun(generate);
  const first = contents();
  expect(Object.keys(first)).toEqual([
    'audit-key.json',
    'history-key.json',
    'installation.json',
    'secret-key.json',
  ]);
  for (const name of ['.', ...Object.keys(first)]) expect(statSync(join(keys, name)).mode & 0o077).toBe(0);
  await mustRun(generate);
  expect(contents()).toEqual(first);
  await mustRun([...generate, '--rotate-audit']);
  expect(JSON.parse(contents()['audit-key.json']).keys).toEqual([
    ...JSON.parse(first['audit-key.json']).keys,
    expect.any(String),
  ]);
});
