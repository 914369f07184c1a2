import { appendFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test, vi } from 'vitest';
import { watchFolder } from '../../dist/sandboxes/state/folder-watch.js';
import { temporaryFolder } from '../support/processes.js';

/** The longest wait never ends here, so only the folder or the signal can end a wait. */
function watched() {
  const [folder, until] = [temporaryFolder('watch'), new AbortController()];
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
  onTestFinished(() => {
    until.abort();
    vi.useRealTimers();
    rmSync(folder, { recursive: true, force: true });
  });
  return { folder, until, whileQuiet: watchFolder(folder, until.signal) };
}

test('a wait lasts until a file changes, and so does the next', async () => {
  const { folder, whileQuiet } = watched();
  appendFileSync(join(folder, 'stdout'), '');
  for (let round = 0; round < 2; round++) {
    await whileQuiet();
    const waiting = whileQuiet().then(() => 'woken');
    expect(await Promise.race([waiting, sleep(100, 'waiting')])).toBe('waiting');
    appendFileSync(join(folder, 'stdout'), 'x');
    expect(await waiting).toBe('woken');
  }
});

test('a wait ends with its signal, and a folder that is gone is not waited for', async () => {
  const { folder, until, whileQuiet } = watched();
  const gone = watchFolder(join(folder, 'gone'), until.signal);
  await whileQuiet();
  const waits = [whileQuiet(), gone(), gone()];
  await Promise.all(waits.slice(1));
  until.abort();
  await expect(Promise.all([...waits, whileQuiet(), whileQuiet()])).resolves.toHaveLength(5);
});
