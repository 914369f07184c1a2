// Tries Writ under systemd and cgroup v2, in a Debian guest that is emulated and has no network.
// usage: sudo node test/systemd/main.js [SCENARIO...]
import { mkdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import which from 'which';
import { installLine } from '../../dist/sandboxes/install-hint.js';
import { isRoot, temporaryFolder } from '../support/processes.js';
import { buildDisks } from './disks.js';
import { bootGuest } from './guest.js';
import { scenarios } from './scenarios.js';

const PACKAGES = { 'qemu-system-x86_64': 'qemu-system-x86', mmdebstrap: 'mmdebstrap', mke2fs: 'e2fsprogs' };

function refuse(message) {
  console.error(message);
  process.exit(2);
}

const names = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(scenarios);
if (!names.every((name) => name in scenarios))
  refuse(`The scenarios are: ${Object.keys(scenarios).join(', ')}`);
if (process.platform !== 'linux' || process.arch !== 'x64')
  refuse("This needs Linux on x86-64: the guest runs this machine's Node and modules.");
if (!isRoot) refuse("Building the guest's root needs root. Run this with sudo.");
const missing = Object.keys(PACKAGES).filter((program) => !which.sync(program, { nothrow: true }));
if (missing.length > 0)
  refuse(
    `${missing.join(', ')} not found. Run this, then try again:\n\n  ${installLine(missing.map((name) => PACKAGES[name]))}`,
  );

const began = Date.now();
const say = (message) =>
  console.log(`${String(Math.round((Date.now() - began) / 1000)).padStart(5)} s  ${message}`);
const scratch = temporaryFolder('guest');
const disks = await buildDisks(scratch);

// Each scenario has a boot of its own, since each changes the system's settings.
for (const name of names) {
  const folder = join(scratch, name);
  mkdirSync(folder);
  say(`${name}: booting; the console is in ${folder}/console.log`);
  const guest = await bootGuest(disks, folder);
  try {
    await scenarios[name](guest, (fact) => say(`  ✓ ${fact}`));
  } catch (error) {
    process.exitCode = 1;
    say(`  ✗ ${error.stack}`);
    console.log(
      await guest
        .sh('journalctl -n 40 -o cat; tail -n 20 /home/*/.local/state/writ/logs/* || true')
        .catch(String),
    );
  } finally {
    await guest.stop();
  }
}
if (!process.exitCode) rmSync(scratch, { recursive: true });
say(process.exitCode ? 'Failed.' : 'Passed.');
