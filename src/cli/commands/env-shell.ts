import { setTimeout as sleep } from 'node:timers/promises';
import type { WritClient } from '../../client/client.js';
import { followOutput } from '../../client/follow-output.js';
import { hasCode } from '../../shared/errors.js';
import type { JsonObject } from '../../shared/json.js';
import { type CommonOptions, connect } from '../connect.js';
import { exitCodes } from '../exit-codes.js';
import { reportSkip, write } from '../print.js';
import { programOf } from '../run-request.js';
import { cancellable, submitAndWait, submitOrThrow } from '../submit-and-wait.js';
import { inRawMode, terminalSize } from '../terminal.js';
import { tunnelsOf } from '../tunnel.js';

const ANY_SHELL = 'command -v bash >/dev/null && exec bash; exec sh';
const RECONNECT_MS = 500;

/**
 * Runs a shell or a command in an environment, attached to this terminal. Without a terminal, stdin is piped
 * to it.
 */
export async function shell(id: string, words: string[], options: CommonOptions): Promise<number> {
  const client = await connect(options);
  const { stdin, stdout } = process;
  const request = client.complete({
    actionType: 'shell',
    actionPayload: {
      ...programOf(words.length > 0 ? words : [ANY_SHELL]),
      background: true,
      tty: stdin.isTTY ? terminalSize() : false,
    },
    environment: { id },
  });
  const { operationId } = request;
  const toProcess = (payload: JsonObject): JsonObject => ({
    actionType: 'process',
    actionPayload: { operationId, ...payload },
  });

  const { background } = await cancellable(client, operationId, async () => {
    await submitOrThrow(client, request);
    stdout.on('resize', () =>
      submitAndWait(client, toProcess({ op: 'resize', ...terminalSize() })).catch(() => {}),
    );
    const skip = stdin.isTTY ? reportSkip : undefined;
    return inRawMode(() => {
      const following = followOutput(client, operationId, { write, skip, background: true });
      const typing = passInput(client, toProcess);
      return Promise.race([following, typing.then(() => following)]);
    });
  });
  // Exit explicitly, since the open tunnel and stdin would keep this process alive.
  return process.exit(background?.exitCode ?? exitCodes.couldNotRun);
}

/** Forwards stdin to the process until stdin ends, and reconnects if the gateway restarts. */
async function passInput(client: WritClient, toProcess: (payload: JsonObject) => JsonObject): Promise<void> {
  try {
    const open = await tunnelsOf(client, toProcess({ op: 'attach' }));
    while (!process.stdin.readableEnded) {
      const tunnel = await open().catch((error) =>
        hasCode(error, 'gateway_unreachable') ? undefined : Promise.reject(error),
      );
      if (!tunnel) {
        await sleep(RECONNECT_MS);
        continue;
      }
      // The gateway closes the tunnel once it has delivered all input.
      await new Promise((resolve) =>
        process.stdin.pipe(tunnel.resume()).once('error', resolve).once('end', resolve),
      );
      process.stdin.unpipe(tunnel.destroy());
    }
    await submitOrThrow(client, toProcess({ op: 'write', eof: true }));
  } catch (error) {
    if (!hasCode(error, 'process_closed')) throw error;
  }
}
