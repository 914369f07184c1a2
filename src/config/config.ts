import { existsSync, readFileSync } from 'node:fs';
import { z } from 'zod';
import { capabilitySchema, findCapabilityMistake } from '../request/capabilities.js';
import { imageReference } from '../request/environment.js';
import { findToolMistakes } from '../request/tools/settings.js';
import { parseDocument } from '../shared/document.js';
import { duration } from '../shared/fields.js';
import { validate } from '../shared/validate.js';
import { agentsSection } from './agents.js';
import { clusterSections } from './cluster.js';
import { containerImages } from './container-images.js';
import { locateEngine } from './docker-engine.js';
import { egressSections } from './egress.js';
import { commandIn, orEmpty, pathIn, section, timeLimit, withVariables } from './fields.js';
import type { Home } from './home.js';
import { kubernetesSection } from './kubernetes.js';
import { microvmSection } from './microvm.js';
import { policySections } from './policy.js';
import { telemetrySections } from './telemetry.js';

const capabilityName = z
  .string()
  .regex(/^[A-Za-z][\w.-]{0,62}$/, 'must be a letter, then letters, digits, "_", "." or "-"');

/** The schema of writ.yaml. Relative paths in the file are resolved against `home`. */
export function configSchema(home: Home) {
  const path = pathIn(home);
  return section({
    ...egressSections(home),
    ...clusterSections(home),
    ...policySections(home),
    ...telemetrySections,
    capabilities: orEmpty(z.record(capabilityName, capabilitySchema)),
    agents: agentsSection,
    recovery: section({
      retryFor: duration.default(10_000),
      answerWithin: timeLimit.default(10_000),
      repeatWindow: duration.default(3_600_000),
    }),
    sweep: section({
      every: duration.default(60_000).refine((everyMs) => everyMs >= 1000, 'must be at least 1s'),
      retention: duration.optional(),
    }),
    sandbox: section({
      provider: z.enum(['auto', 'bubblewrap', 'docker', 'kubernetes', 'microvm']).default('auto'),
      reserveDiskMb: z.int().min(0).default(512),
      maxOutputMb: z.int().min(1).default(4096),
      bubblewrap: section({
        hostUid: z.int().min(1, 'must not be root').default(65_533),
        expose: z.array(path.refine(existsSync, 'does not exist')).default([]),
        redirect: z.enum(['auto', 'nft', 'iptables', 'none']).default('auto'),
      }),
      docker: section({
        host: z
          .string()
          .regex(/^(unix:\/\/\/.+|tcp:\/\/[^/]+:\d+\/?)$/, 'must be unix:///path or tcp://host:port')
          .optional(),
        certPath: path.optional(),
        ...containerImages,
        runtime: z.string().optional(),
        isolation: z.enum(['container', 'vm']).default('container'),
      })
        .refine(({ isolation, runtime }) => isolation !== 'vm' || (runtime && !/^c?runc?$/.test(runtime)), {
          path: ['isolation'],
          message: 'can be vm only with a runtime that starts virtual machines, such as Kata',
        })
        // Choose the Docker engine once, when writ.yaml is read. A worker that is restarted then keeps the
        // engine that has its sandboxes, even after `docker context use`.
        .transform(({ host, certPath, ...others }) => ({ ...others, ...locateEngine({ host, certPath }) })),
      kubernetes: kubernetesSection(home),
      microvm: microvmSection(home),
    }),
    browser: section({
      program: z.string().min(1).optional(),
      image: imageReference.optional(),
      profileTtl: duration.default(30 * 86_400_000),
    }),
    artifacts: section({
      folder: path.optional(),
      scanner: z
        .strictObject({ command: commandIn(home), timeout: timeLimit.default(300_000) })
        .transform(({ command, timeout }) => ({ command, timeoutMs: timeout }))
        .optional(),
      s3: z
        .strictObject({
          bucket: z.string().min(1),
          region: z.string().min(1).optional(),
          prefix: z.string().default(''),
          endpoint: z.url({ protocol: /^https?$/, error: 'must be an http:// or https:// URL' }).optional(),
          credentials: z
            .strictObject({ accessKeyId: withVariables, secretAccessKey: withVariables })
            .optional(),
        })
        .optional(),
    }).refine(({ folder, s3 }) => !(folder && s3), 'takes either folder or s3'),
  }).superRefine(
    ({ capabilities, targets }, context) => {
      for (const [name, capability] of Object.entries(capabilities)) {
        const message = findCapabilityMistake(capability, targets);
        if (message) context.addIssue({ code: 'custom', message, path: ['capabilities', name] });
      }
      for (const { message, path } of findToolMistakes(targets))
        context.addIssue({ code: 'custom', message, path: ['targets', ...path] });
    },
    { when: ({ issues }) => issues.length === 0 },
  );
}

export type Config = z.output<ReturnType<typeof configSchema>>;

export function loadConfig(home: Home): Config {
  const given = existsSync(home.config)
    ? parseDocument(readFileSync(home.config), 'invalid_config', home.config)
    : {};
  return validate(configSchema(home), given, 'invalid_config', home.config);
}
