import { z } from 'zod';
import { artifactUri, fileTree, identifier, parsedBy, webAddress } from './fields.js';
import { limits } from './limits.js';
import { parseRule } from './network/rule.js';

/** Weakest first. */
export const isolations = ['namespaces', 'container', 'vm'] as const;
export type Isolation = (typeof isolations)[number];

export const imageReference = z
  .string()
  .regex(/^[a-z0-9](?!.*\.\.)[\w./:@-]{0,400}$/, 'must name an image, such as node:22-bookworm');

export const environmentSchema = z.strictObject({
  id: identifier.optional(),
  kind: z.enum(['code', 'browser', 'desktop']).default('code'),
  templateRef: z.string().optional(),
  imageRef: imageReference.optional(),
  isolation: z.enum(isolations).default('namespaces'),
  workspace: z
    .strictObject({
      files: fileTree(limits.workspaceFiles).default({}),
      archive: artifactUri.optional(),
      git: z
        .strictObject({
          url: webAddress,
          ref: z
            .string()
            .regex(/^\w[^\s\p{Cc}:*?[\\^~]{0,254}$/u, 'must name a branch, a tag or a commit')
            .optional(),
        })
        .optional(),
      snapshot: z.string().optional(),
      readOnly: z.array(z.string()).default([]),
    })
    .prefault({}),
  network: z
    .strictObject({
      mode: z.enum(['none', 'allowlist', 'audited']).default('none'),
      allow: z.array(parsedBy(parseRule)).max(limits.networkRules).default([]),
    })
    .refine(({ mode, allow }) => mode !== 'none' || allow.length === 0, {
      path: ['mode'],
      message: 'must be allowlist or audited for `allow` to apply',
    })
    .prefault({}),
});
export type Environment = z.output<typeof environmentSchema>;

export const budgetSchema = z.strictObject({
  cpu: z.number().min(0.01).max(1024).default(1),
  memoryMb: z.int().min(8).max(4_194_304).default(1024),
  diskMb: z.int().min(8).max(4_194_304).default(2048),
  pids: z.int().min(1).max(1_000_000).default(256),
  egressMb: z.int().min(0).default(1024),
  egressMbPerSecond: z.number().min(0.01).optional(),
});
export type Budget = z.output<typeof budgetSchema>;
