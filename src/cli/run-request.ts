import type { JsonObject } from '../shared/json.js';
import { oneLine } from '../shared/text.js';
import { type SandboxOptions, sandboxFields, variablesOf } from './sandbox-flags.js';
import { INTERACTIVE_TIMEOUT, terminalSize } from './terminal.js';
import { usageError } from './usage-error.js';

export interface RunOptions extends SandboxOptions {
  collect?: string[];
  out?: string;
  force?: boolean;
  apply?: boolean;
  verify?: string[];
  stdin?: boolean;
  id?: string;
  env?: string;
  background?: boolean;
  tty?: boolean;
}

export interface Uploads {
  workspace?: JsonObject;
  stdin?: string;
}

/** A single argument is a shell command. Several arguments are a program and its argv. */
export const programOf = (words: string[]): JsonObject =>
  words.length === 1 ? { command: words[0] } : { argv: words };

/** A check that passes when the command exits 0. */
export const exitZeroCheck = (command: string, env?: JsonObject): JsonObject => ({
  name: oneLine(command, 100),
  probe: { actionType: 'shell', actionPayload: { command, env } },
  expect: { '$.exitCode': 0 },
});

/** Whether `-it` connects the command to the user's terminal. With piped stdin, `-i` reads it all beforehand. */
export const isInteractive = ({ stdin, tty, background }: RunOptions): boolean =>
  Boolean(stdin && tty && !background && process.stdin.isTTY);

/** Builds the request for a `writ run` command line. */
export function runRequest(words: string[], options: RunOptions, uploads: Uploads = {}): JsonObject {
  if (options.out !== undefined && !options.collect) throw usageError('--out needs --collect');
  if (options.force && options.out === undefined) throw usageError('--force needs --out');
  if (options.env !== undefined && options.from !== undefined)
    throw usageError('--from cannot go with --env; use `writ env cp`');
  if (options.apply && (options.from ?? options.env) === undefined)
    throw usageError('--apply needs --from or --env');
  if (options.apply && options.background) throw usageError('--apply cannot go with --background');
  const { background, tty } = options;
  const env = variablesOf(options);
  const fields = sandboxFields(
    isInteractive(options) ? { timeout: INTERACTIVE_TIMEOUT, ...options } : options,
    uploads.workspace,
  );
  return {
    ...fields,
    operationId: options.id,
    actionType: 'shell',
    actionPayload: {
      ...programOf(words),
      env,
      background,
      tty,
      ...(isInteractive(options) && { interactive: true, tty: terminalSize() }),
      stdin: uploads.stdin && { uri: uploads.stdin },
    },
    environment: { ...fields.environment, id: options.env },
    artifacts: options.collect,
    expectedEvidence: options.verify?.map((command) => ({ ...exitZeroCheck(command, env), home: 'copy' })),
  };
}
