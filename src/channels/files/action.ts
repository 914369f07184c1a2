import { z } from 'zod';
import { type FileContent, fileContent, sandboxPath, textWithoutNul, uriOf } from '../../shared/fields.js';
import { limits } from '../../shared/limits.js';
import { defineAction, resultType } from '../define-action.js';
import type { Truncation } from '../result-fields.js';
import { fileTree } from '../workspace-fields.js';

const lineNumber = z.int().min(1).max(2_000_000_000).optional();
const pageFields = { offset: z.int().min(0).optional(), limit: z.int().min(1).optional() };

const payload = z.discriminatedUnion(
  'op',
  [
    z
      .strictObject({ op: z.literal('read'), path: sandboxPath, startLine: lineNumber, endLine: lineNumber })
      .refine(({ startLine = 1, endLine = startLine }) => startLine <= endLine, {
        path: ['endLine'],
        error: 'must not be less than startLine',
      }),
    z.strictObject({ op: z.enum(['stat', 'remove']), path: sandboxPath }),
    z.strictObject({ op: z.literal('list'), path: sandboxPath.default('.'), ...pageFields }),
    z
      .strictObject({
        op: z.literal('search'),
        path: sandboxPath.default('.'),
        pattern: textWithoutNul
          .min(1)
          .max(4096)
          .refine((text) => !text.includes('\n'), 'must be one line')
          .optional(),
        literal: z.boolean().optional(),
        ignoreCase: z.boolean().optional(),
        glob: sandboxPath.optional(),
        ...pageFields,
      })
      .refine(({ pattern, glob }) => pattern ?? glob, 'needs a pattern, a glob or both'),
    z.strictObject({ op: z.enum(['write', 'patch', 'unpack']), path: sandboxPath, content: fileContent }),
    z.strictObject({
      op: z.literal('edit'),
      path: sandboxPath,
      oldText: z.string().min(1, 'must not be empty; create a file with op: write'),
      newText: z.string(),
      replaceAll: z.boolean().optional(),
    }),
    z.strictObject({ op: z.literal('writeMany'), files: fileTree(limits.workspaceFiles) }),
  ],
  'must be one of read, write, writeMany, edit, patch, search, list, stat, remove, unpack',
);

export type FilesPayload = z.output<typeof payload>;
export type FilesPayloadOf<Op extends FilesPayload['op']> = FilesPayload & { op: Op };

export type FileFacts = { type: string; bytes: number; mode: string };

/** A line that a search found. A search with no pattern gives only paths. */
export type SearchMatch = { path: string; line?: number; text?: string };

type LineRange = { totalLines: number; nextLine: number; isLineCut: true };
type ListPage = { total: number; nextOffset: number };

export type FilesResult = { exists: boolean } & Partial<
  FileFacts &
    Truncation &
    LineRange &
    ListPage & {
      sha256: string;
      text: string;
      entries: (FileFacts & { name: string })[];
      matches: SearchMatch[];
      /** How many places an `edit` changed. */
      replacements: number;
    }
>;

export const isWrite = ({ op }: FilesPayload): boolean => !['read', 'stat', 'list', 'search'].includes(op);

function contentsOf(given: FilesPayload): FileContent[] {
  if ('files' in given) return Object.values(given.files);
  return 'content' in given ? [given.content] : [];
}

export const files = defineAction({
  payload,
  result: resultType<FilesResult>(),
  role: 'any',
  needs: (given) => {
    const sandbox = isWrite(given) ? 'write' : 'read';
    return {
      sandbox,
      usesNetwork: false,
      scopes: [`sandbox:${sandbox}`],
      inputs: contentsOf(given).flatMap(uriOf),
    };
  },
  destination: () => undefined,
  policyFacts: () => ({}),
  routeKind: () => 'shell',
  // A glob or a regular expression takes no placeholders, because an inserted value would be read as syntax.
  fill: (given, insert) =>
    given.op === 'search'
      ? insert.text({ path: given.path, ...(given.literal && { pattern: given.pattern }) })
      : insert.text(given),
});
