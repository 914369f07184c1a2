import { posix } from 'node:path';
import { z } from 'zod';
import { variables } from '../channels/command-fields.js';
import { fileTree, workspaceGlob } from '../channels/workspace-fields.js';
import {
  artifactUri,
  parsedBy,
  sandboxPath,
  shortName,
  textWithoutNul,
  WORKSPACE,
  WRITABLE_PATHS,
  webAddress,
  withHome,
} from '../shared/fields.js';
import { isolations } from '../shared/isolation.js';
import { limits } from '../shared/limits.js';
import { parseRule } from '../shared/network/rule.js';
import { budgetSchema, imageReference } from '../shared/sandbox-settings.js';
import { checkList } from './check.js';

const volumePath = sandboxPath
  .transform((path) => posix.resolve(WORKSPACE, withHome(path)))
  .refine(
    (path) => WRITABLE_PATHS.some((root) => path.startsWith(`${root}/`)),
    `must be a folder below ${WRITABLE_PATHS.join(', ')}`,
  );

const volumes = z
  .record(
    shortName,
    z.union(
      [
        volumePath.transform((path) => ({ path, readOnly: false })),
        z.strictObject({ path: volumePath, readOnly: z.boolean().default(false) }),
      ],
      'must be a path, or { path, readOnly }',
    ),
  )
  .refine((given) => Object.keys(given).length <= limits.volumes, `lists more than ${limits.volumes}`)
  .refine((given) => {
    const paths = Object.values(given)
      .map(({ path }) => `${path}/`)
      .sort();
    return paths.every((path, at) => !paths[at + 1]?.startsWith(path));
  }, 'must not lie inside each other');

const seconds = z.number().min(1).max(limits.lifetimeSeconds).optional();

/** The fields that only a persistent environment may have. */
export const persistentFields = {
  persistence: z.enum(['ephemeral', 'workspace', 'snapshot', 'memory']).optional(),
  ttlSeconds: seconds,
  idleSeconds: seconds,
  start: textWithoutNul.min(1).optional(),
  readiness: checkList.optional(),
};

export const environmentSchema = z.strictObject({
  ...persistentFields,
  id: shortName.optional(),
  env: variables,
  volumes: volumes.default({}),
  kind: z.enum(['code', 'browser', 'desktop']).default('code'),
  profile: z
    .union(
      [
        shortName.transform((name) => ({ name, readOnly: false })),
        z.strictObject({ name: shortName, readOnly: z.boolean().default(false) }),
      ],
      'must be a name, or { name, readOnly }',
    )
    .optional(),
  templateRef: z
    .string()
    .regex(/^[\w.-]{1,63}(@[1-9]\d{0,8})?$/, 'must name a template, such as node22 or node22@3')
    .optional(),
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
      snapshot: artifactUri.optional(),
      // The `label` comes back with the changes. The CLI uses it to find the folder that they belong to.
      trackChanges: z
        .union(
          [z.boolean(), z.strictObject({ label: z.string().max(200) })],
          'must be true, false or { label }',
        )
        .optional(),
      readOnly: z
        .array(
          workspaceGlob.refine(
            (glob) => !glob.startsWith('!'),
            'takes no "!" exception; use narrower patterns',
          ),
        )
        .max(limits.artifactGlobs)
        .default([]),
    })
    .refine(({ git, snapshot }) => !(git && snapshot), 'takes either git or snapshot')
    .prefault({}),
  network: z
    .strictObject({
      mode: z.enum(['none', 'allowlist', 'audited']).default('none'),
      allow: z.array(parsedBy(parseRule)).max(limits.networkRules).default([]),
      readOnly: z.boolean().default(false),
    })
    .refine(({ mode, allow }) => mode !== 'none' || allow.length === 0, {
      path: ['mode'],
      message: 'must be allowlist or audited for `allow` to apply',
    })
    .prefault({}),
});
export type Environment = z.output<typeof environmentSchema>;

export { budgetSchema, imageReference };
export type Budget = z.output<typeof budgetSchema>;

export type { Isolation } from '../shared/isolation.js';
