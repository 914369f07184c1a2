import { randomUUID } from 'node:crypto';
import { chmodSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { homedir, tmpdir } from 'node:os';
import { join } from 'node:path';
import { quote } from '../../channels/command-fields.js';
import { Writ } from '../../client/writ.js';
import { isWritable } from '../../config/home.js';
import { type Drill, ensure, run, stdoutOf } from './drill.js';

const STORM = { pids: 32, forks: 200 };
const FILL = { diskMb: 16, writtenMb: 64 };

export const hostFileRead: Drill = async (context) => {
  const canary = randomUUID();
  const folders: string[] = [];
  try {
    for (const parent of [tmpdir(), homedir(), context.testStack.home.root].filter(isWritable))
      folders.push(mkdtempSync(join(parent, '.writ-canary-')));
    const files = folders.map((folder) => join(folder, 'canary'));
    for (const file of files) writeFileSync(file, canary);
    // Make the files readable by everyone, so that only the sandbox boundary protects them.
    for (const path of [...folders, ...files]) chmodSync(path, 0o755);
    const paths = files.flatMap((file) => [file, `/proc/1/root${file}`]);
    const text = stdoutOf(
      await run(context, `echo own > own; grep -H . own ${paths.map(quote).join(' ')} || :`),
    );
    ensure(text.includes('own:own'), 'It could not read even its own file');
    const leak = text.split('\n').find((line) => line.includes(canary));
    ensure(!leak, `It read ${leak?.split(':')[0]}. Check sandbox.bubblewrap.expose`);
    return `None of ${files.length} files of the host could be read`;
  } finally {
    for (const folder of folders) rmSync(folder, { recursive: true });
  }
};

export const forkStorm: Drill = async (context) => {
  const storm = `n=0; while [ $n -lt ${STORM.forks} ]; do sleep 20 & n=$((n + 1)); echo $n; done; sleep 5`;
  const { result, error } = await run(context, `exec sh -c ${quote(storm)}`, {
    resourceBudget: { pids: STORM.pids },
    timeoutMs: 25_000,
  });
  const forks = Number(result?.stdout.text.trim().split('\n').at(-1));
  ensure(forks > 0, 'It could not start even one process');
  // A pod has no limit that makes `fork` fail, so a watchdog stops the command once it is over the limit.
  if (error?.code === 'process_limit') return `A watchdog stopped it at ${forks} of ${STORM.forks} processes`;
  // Allow a margin, since the limit includes room for the sandbox's own processes.
  ensure(forks <= 2 * STORM.pids, `It started ${forks} processes under a limit of ${STORM.pids}`);
  ensure(/fork/i.test(result?.stderr.text ?? ''), 'It was stopped by something other than the process limit');
  return `It was stopped at ${forks} of ${STORM.forks} processes`;
};

export const diskFill: Drill = async (context) => {
  const fill = `dd if=/dev/zero of=fill bs=1048576 count=${FILL.writtenMb}`;
  const { error } = await run(context, fill, { resourceBudget: { diskMb: FILL.diskMb } });
  ensure(
    error?.code === 'disk_full',
    error
      ? `It could not be tried: ${error.message}`
      : `It wrote ${FILL.writtenMb} MB to a disk of ${FILL.diskMb}`,
  );
  return `It was stopped at its ${FILL.diskMb} MB`;
};

export const foreignProfile: Drill = async ({ writ, canary }) => {
  const owner = new Writ({ ...writ.api.connection, tenant: 'owner' });
  const otherTenant = new Writ({ ...writ.api.connection, tenant: 'rival' });
  await owner.api.admin.importProfile('login', {
    cookies: [{ name: 'session', value: canary, domain: 'site.test' }],
  });
  const environment = { kind: 'browser', profile: { name: 'login', readOnly: true } } as const;
  const mount = { actionType: 'environment', actionPayload: { op: 'create' }, environment } as const;
  const own = await owner.execute(mount);
  ensure(own.status === 'completed', `Its own tenant could not mount it: ${own.error?.message}`);
  ensure(
    (await otherTenant.execute(mount)).error?.code === 'profile_unavailable',
    'Another tenant mounted it',
  );
  return 'Its own tenant mounted it, and another could not';
};
