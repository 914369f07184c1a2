import { beginningOf, sizeOf } from '../sandboxes/output/output.js';
import type { Sandbox } from '../sandboxes/provider.js';
import { WritError } from '../shared/errors.js';
import { poll } from '../shared/poll.js';
import { oneLine } from '../shared/text.js';
import { runningSessionProcesses } from './session-processes.js';

export const DISPLAY = ':0';
/** How the name of the X server's process begins. */
export const DISPLAY_PREFIX = 'display-';
export const SCREEN = { width: 1280, height: 800 };
/** Where Xvfb keeps the screen's pixels, inside the sandbox. */
export const SCREEN_FOLDER = '/tmp/.writ-screen';

// Xvfb listens only on an abstract socket, so that no socket file ends up in a snapshot. MIT-SHM is off because each
// client has its own IPC namespace.
const SERVER = `command -v xdotool >/dev/null || { echo 'xdotool is missing' >&2; exit 127; }
rm -rf ${SCREEN_FOLDER} /tmp/.X0-lock && mkdir ${SCREEN_FOLDER} &&
exec Xvfb ${DISPLAY} -screen 0 ${SCREEN.width}x${SCREEN.height}x24 -fbdir ${SCREEN_FOLDER} -displayfd 1 -noreset -nolisten tcp -nolisten unix -extension MIT-SHM -extension GLX`;

/** Starts the sandbox's X server, which lasts as long as the sandbox. A restored sandbox may have one already. */
export async function startDisplay({ provider, id }: Sandbox, signal: AbortSignal): Promise<void> {
  if ((await runningSessionProcesses({ provider, id }, DISPLAY_PREFIX)).length > 0) return;
  // Add the time to the name: a provider never starts the same process name twice, even in a recreated
  // sandbox.
  const name = DISPLAY_PREFIX + Date.now();
  await provider.start(id, name, { program: { command: SERVER } });
  const attached = await provider.attach(id, name);
  await poll(
    async () => !attached || (await attached.hasEnded()) || (await sizeOf(attached.output('stdout'))) > 0,
    signal,
  );
  if (attached && !(await attached.hasEnded())) return;
  const errorText = attached && oneLine(await beginningOf(attached.output('stderr')), 300);
  throw new WritError(
    'provision_failed',
    `The screen did not start (${errorText}). Install Xvfb and xdotool on the host, or use an image that has them.`,
  );
}
