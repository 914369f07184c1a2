import { z } from 'zod';
import { fileContent, sandboxPath, uriOf } from '../../shared/fields.js';
import { defineAction, resultType } from '../define-action.js';
import type { Truncation } from '../result-fields.js';

const payload = z.discriminatedUnion(
  'op',
  [
    z.strictObject({ op: z.enum(['read', 'stat', 'remove']), path: sandboxPath }),
    z.strictObject({ op: z.literal('list'), path: sandboxPath.default('.') }),
    z.strictObject({ op: z.enum(['write', 'patch', 'unpack']), path: sandboxPath, content: fileContent }),
  ],
  'must be one of read, write, stat, list, remove, patch, unpack',
);

export type FilesPayload = z.output<typeof payload>;

export type FileFacts = { type: string; bytes: number; mode: string };

export type FilesResult = { exists: boolean } & Partial<
  FileFacts & Truncation & { sha256: string; text: string; entries: (FileFacts & { name: string })[] }
>;

export const files = defineAction({
  payload,
  result: resultType<FilesResult>(),
  role: 'any',
  needs: (given) => {
    const sandbox = ['write', 'patch', 'unpack', 'remove'].includes(given.op) ? 'write' : 'read';
    return {
      sandbox,
      usesNetwork: false,
      scopes: [`sandbox:${sandbox}`],
      inputs: 'content' in given ? uriOf(given.content) : [],
    };
  },
  destination: () => undefined,
  policyFacts: () => ({}),
  routeKind: () => 'shell',
  fill: (given, insert) => insert.text(given),
});
