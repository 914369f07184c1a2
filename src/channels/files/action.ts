import { z } from 'zod';
import { fileContent, sandboxPath, uriOf } from '../../shared/fields.js';
import { defineAction } from '../define-action.js';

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

export const files = defineAction({
  payload,
  needs: (given) => {
    const sandbox = ['write', 'patch', 'unpack', 'remove'].includes(given.op) ? 'write' : 'read';
    return {
      sandbox,
      scopes: [`sandbox:${sandbox}`],
      inputs: 'content' in given ? uriOf(given.content) : [],
    };
  },
  fill: (given, insert) => insert.text(given),
});
