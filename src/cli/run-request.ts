import type { JsonObject } from '../shared/json.js';
import { oneLine } from '../shared/text.js';
import { misuse, type SandboxOptions, sandboxFields, variablesOf } from './sandbox-flags.js';

export interface RunOptions extends SandboxOptions {
  collect?: string[];
  out?: string;
  force?: boolean;
  verify?: string[];
  stdin?: boolean;
  id?: string;
  env?: string;
  background?: boolean;
  tty?: boolean;
}

export interface Uploads {
  archive?: string;
  stdin?: string;
}

/** One word is a shell command; several are an argv. */
export const programOf = (words: string[]): JsonObject =>
  words.length === 1 ? { command: words[0] } : { argv: words };

export const succeeds = (command: string, env?: JsonObject): JsonObject => ({
  name: oneLine(command, 100),
  probe: { actionType: 'shell', actionPayload: { command, env } },
  expect: { '$.exitCode': 0 },
});

/** The request that `writ run` stands for. */
export function runRequest(words: string[], options: RunOptions, uploads: Uploads = {}): JsonObject {
  if (options.out !== undefined && !options.collect) throw misuse('--out needs --collect');
  if (options.force && options.out === undefined) throw misuse('--force needs --out');
  if (options.env !== undefined && options.from !== undefined)
    throw misuse('--from cannot go with --env; use `writ env cp`');
  const { background, tty } = options;
  const env = variablesOf(options);
  const fields = sandboxFields(options, uploads.archive);
  return {
    ...fields,
    operationId: options.id,
    actionType: 'shell',
    actionPayload: {
      ...programOf(words),
      env,
      background,
      tty,
      stdin: uploads.stdin && { uri: uploads.stdin },
    },
    environment: { ...fields.environment, id: options.env },
    artifacts: options.collect,
    expectedEvidence: options.verify?.map((command) => succeeds(command, env)),
  };
}
