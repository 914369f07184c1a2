import { parseDuration } from '../shared/duration.js';
import { WritError } from '../shared/errors.js';
import type { JsonObject } from '../shared/json.js';
import { oneLine } from '../shared/text.js';
import type { CommonOptions } from './connect.js';

export interface RunOptions extends CommonOptions {
  from?: string;
  all?: boolean;
  collect?: string[];
  out?: string;
  verify?: string[];
  variable?: string[];
  stdin?: boolean;
  timeout?: string;
  image?: string;
  memory?: string;
  disk?: string;
  cpu?: string;
  id?: string;
  allow?: string[];
  audited?: boolean;
  egress?: string;
  env?: string;
}

export interface Uploads {
  archive?: string;
  stdin?: string;
}

/** The request that `writ run` stands for. One word is a shell command; several are an argv. */
export function runRequest(words: string[], options: RunOptions, uploads: Uploads = {}): JsonObject {
  if (options.all && options.from === undefined) throw misuse('--all needs --from');
  if (options.out !== undefined && !options.collect) throw misuse('--out needs --collect');
  const { allow } = options;
  const env = Object.fromEntries((options.variable ?? []).map(variableOf));
  return {
    operationId: options.id,
    actionType: 'shell',
    actionPayload: {
      ...(words.length === 1 ? { command: words[0] } : { argv: words }),
      env,
      stdin: uploads.stdin && { uri: uploads.stdin },
    },
    environment: {
      id: options.env,
      imageRef: options.image,
      workspace: { archive: uploads.archive },
      network: options.audited ? { mode: 'audited', allow } : allow && { mode: 'allowlist', allow },
    },
    resourceBudget: {
      cpu: numberOf(options.cpu, '--cpu'),
      memoryMb: numberOf(options.memory, '--memory'),
      diskMb: numberOf(options.disk, '--disk'),
      egressMb: numberOf(options.egress, '--egress'),
    },
    timeoutMs: options.timeout === undefined ? undefined : parseDuration(options.timeout, '--timeout'),
    artifacts: options.collect,
    expectedEvidence: options.verify?.map((command) => ({
      name: oneLine(command, 100),
      probe: { actionType: 'shell', actionPayload: { command, env } },
      expect: { '$.exitCode': 0 },
    })),
  };
}

function variableOf(assignment: string): [string, string] {
  const at = assignment.indexOf('=');
  if (at < 1) throw misuse(`-e: "${assignment}" is not NAME=VALUE`);
  return [assignment.slice(0, at), assignment.slice(at + 1)];
}

function numberOf(text: string | undefined, flag: string): number | undefined {
  if (text === undefined) return undefined;
  if (!/^\d*\.?\d+$/.test(text)) throw misuse(`${flag}: "${text}" is not a plain number`);
  return Number(text);
}

function misuse(why: string): WritError {
  return new WritError('invalid_request', `${why}. See \`writ run --help\`.`);
}
