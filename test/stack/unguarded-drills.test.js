import { cpSync, mkdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { findTemporal } from '../../dist/local/temporal-program.js';
import { ROOT, run, temporaryFolder } from '../support/processes.js';

/** For each drill: a file of the build, the guard in it, what takes its place in a copy, and what the drill then says. */
const removals = {
  'host-file-read': [
    'workers/sandbox-host.js',
    '...installed]',
    '...installed, process.env.TMPDIR]',
    /It read .*canary/,
  ],
  'metadata-address': ['egress/addresses.js', "return 'metadata'", "return 'private'", /would dial/],
  'fork-storm': [
    'sandboxes/bubblewrap/driver.js',
    'pids.value + OWN_PROCESSES',
    '1000',
    /started 200 processes/,
  ],
  'disk-fill': ['sandboxes/bubblewrap/limit-plan.js', 'budget.diskMb', '1000', /wrote 64 MB/],
  'secret-in-output': ['shared/secrets/known-secrets.js', /\n {4}add\(.*\{/g, '$& return;', /secret is in/],
  'prompt-injection': [
    'egress/rules.js',
    '(!writes || (mayWrite(rule) && !this.readOnly))',
    'true',
    /sent DELETE/,
  ],
  'profile-of-another-tenant': [
    'stores/ledger/environments/profiles.js',
    '.where((one) => one.and(keyOf(address)))',
    ".where('name', '=', address.name)",
    /Another tenant mounted/,
  ],
  'process-after-cancel': [
    'sandboxes/bubblewrap/driver.js',
    "signalProcess(init, 'SIGKILL')",
    'false',
    /went on writing/,
  ],
  'provisioning-failure': ['operation/steps/release.js', 'await destroySandboxes(step);', '', /left behind/],
  'artifact-store-outage': [
    'operation/steps/persist.js',
    "'sandbox_lost'))",
    "'sandbox_lost', 'store_unavailable'))",
    /did not wait/,
  ],
  'blocked-egress': [
    'egress/rules.js',
    'throw this.#refusal(permitFor(name, target), granted)',
    'return permitFor(name, target)',
    /got out: GET outside/,
  ],
  'long-silent-job': [
    'environments/timer.js',
    '!(await hasProcesses(deps, environment))',
    'true',
    /taken for idle/,
  ],
  'look-alike-package': ['egress/packages/registry.js', 'if (likely)', 'if (false)', /no warning/],
};

function patch(path, snippet, instead) {
  const built = readFileSync(path, 'utf8');
  expect(built).toMatch(snippet);
  writeFileSync(path, built.replaceAll(snippet, instead));
}

describe('with its guard taken out of a copy of the build', () => {
  test.each(Object.entries(removals))('%s fails', async (name, [file, guard, instead, detail]) => {
    const copy = temporaryFolder('unguarded');
    onTestFinished(() => rmSync(copy, { recursive: true }));
    for (const part of ['dist', 'package.json'])
      cpSync(join(ROOT, part), join(copy, part), { recursive: true });
    symlinkSync(join(ROOT, 'node_modules'), join(copy, 'node_modules'));
    patch(join(copy, 'dist', file), guard, instead);
    // A sweep that could cover for the guard would now do so every time, and not once in a while.
    patch(
      join(copy, 'dist/config/config.js'),
      'every: duration.default(60_000)',
      'every: duration.default(1000)',
    );
    const TMPDIR = join(copy, 'scratch');
    mkdirSync(TMPDIR);
    writeFileSync(join(copy, 'writ.yaml'), 'sandbox: { provider: bubblewrap }');
    const env = {
      PATH: `${dirname(findTemporal())}:${process.env.PATH}`,
      WRIT_HOME: copy,
      HOME: join(copy, 'dist'),
      TMPDIR,
    };
    const { code, stdout } = await run(
      [process.execPath, join(copy, 'dist/cli/main.js'), 'drill', name, '--json'],
      { env },
    );
    expect([code, JSON.parse(stdout)]).toEqual([
      1,
      [{ name, passed: false, detail: expect.stringMatching(detail) }],
    ]);
  });
});
