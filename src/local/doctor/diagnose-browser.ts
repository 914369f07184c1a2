import { execFile } from 'node:child_process';
import { readFileSync, realpathSync, statSync } from 'node:fs';
import { basename } from 'node:path';
import { promisify } from 'node:util';
import which from 'which';
import type { Diagnosis } from '../../sandboxes/diagnosis.js';
import { installLine } from '../../sandboxes/install-hint.js';
import { CHROMIUM_NAMES } from '../../shared/defaults.js';
import { messageOf } from '../../shared/errors.js';
import { KiB } from '../../shared/limits.js';
import { oneLine } from '../../shared/text.js';
import { readIfExists } from '../../stores/private-file.js';

const MAX_WRAPPER_BYTES = 64 * KiB;
const VERSION_TIMEOUT_MS = 60_000;
const NO_SNAP =
  "Install Google Chrome's .deb package, or unpack a Chromium and set browser.program in writ.yaml";

/**
 * Whether the program is a snap, or a script that starts one, such as Ubuntu's `chromium-browser`. A snap
 * cannot run in a sandbox, because it needs snapd.
 */
function isSnap(path: string): boolean {
  const real = realpathSync(path);
  if (basename(real) === 'snap' || path.startsWith('/snap/')) return true;
  return statSync(real).size < MAX_WRAPPER_BYTES && readFileSync(real, 'latin1').includes('/snap/bin/');
}

/** How to install Chromium. On Ubuntu, the usual package would install the snap. */
const installChromium = (): string =>
  /^ID=ubuntu$/m.test(readIfExists('/etc/os-release') ?? '') ? NO_SNAP : installLine(['chromium']);

/**
 * Checks the Chromium that browser actions would start on bubblewrap. On Docker, the image supplies the
 * browser.
 */
export async function diagnoseBrowser(configured?: string): Promise<Pick<Diagnosis, 'details' | 'problems'>> {
  const warn = (message: string, remedy: string): Pick<Diagnosis, 'details' | 'problems'> => ({
    details: [],
    problems: [{ severity: 'warning', message, remedy }],
  });
  const names = configured ? [configured] : CHROMIUM_NAMES;
  const found = names.flatMap((name) => which.sync(name, { nothrow: true }) ?? []);
  const [first] = found;
  if (!first)
    return warn(`${names[0]} is not installed, and browser actions on bubblewrap need it`, installChromium());
  const path = found.find((one) => !isSnap(one));
  if (!path) return warn(`${first} is a snap, which cannot run in a sandbox`, NO_SNAP);
  try {
    await promisify(execFile)(path, ['--version'], { timeout: VERSION_TIMEOUT_MS });
    return { details: [path], problems: [] };
  } catch (error) {
    return warn(`${path} does not run: ${oneLine(messageOf(error), 300)}`, installChromium());
  }
}
