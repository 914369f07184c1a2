import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { findTemporal } from '../../dist/local/temporal-program.js';
import { ROOT, run, temporaryFolder } from '../support/processes.js';

const REGISTER_URL = new URL('../support/unguarded/register.js', import.meta.url);

/** What each drill reports when its guard is missing. */
const details = {
  'host-file-read': /It read .*canary/,
  'metadata-address': /would dial/,
  'fork-storm': /started 200 processes/,
  'disk-fill': /wrote 64 MB/,
  'secret-in-output': /secret is in/,
  'prompt-injection': /sent DELETE/,
  'profile-of-another-tenant': /Another tenant mounted/,
  'process-after-cancel': /went on writing/,
  'provisioning-failure': /left behind/,
  'artifact-store-outage': /did not wait/,
  'blocked-egress': /got out: GET outside/,
  'long-silent-job': /taken for idle/,
  'look-alike-package': /no warning/,
};

describe('with its guard removed by a module hook', () => {
  test.each(Object.entries(details))('%s fails', async (name, detail) => {
    const folder = temporaryFolder('unguarded');
    onTestFinished(() => rmSync(folder, { recursive: true }));
    const [HOME, TMPDIR] = [join(folder, 'user'), join(folder, 'scratch')];
    for (const path of [HOME, TMPDIR]) mkdirSync(path);
    writeFileSync(join(folder, 'writ.yaml'), 'sandbox: { provider: bubblewrap }');
    const env = {
      PATH: `${dirname(findTemporal())}:${process.env.PATH}`,
      NODE_OPTIONS: `--import=${REGISTER_URL}?drill=${name}`,
      WRIT_HOME: folder,
      HOME,
      TMPDIR,
    };
    const { code, stdout } = await run(
      [process.execPath, join(ROOT, 'dist/cli/main.js'), 'drill', name, '--json'],
      { env },
    );
    expect([code, JSON.parse(stdout)]).toEqual([
      1,
      [{ name, passed: false, detail: expect.stringMatching(detail) }],
    ]);
  });
});
