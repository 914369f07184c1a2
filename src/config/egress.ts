import { existsSync } from 'node:fs';
import { isIP } from 'node:net';
import { z } from 'zod';
import { toolSettingsSchema } from '../request/tools/settings.js';
import { duration, parsedBy, webAddress } from '../shared/fields.js';
import { withModelApiDefaults } from '../shared/network/model-apis.js';
import { parseRule } from '../shared/network/rule.js';
import { credentialFields, origin, targetName, targetSchema } from '../shared/network/targets.js';
import { secretName, secretTemplate } from '../shared/secrets/template.js';
import { certificateFile, commandIn, orEmpty, pathIn, section } from './fields.js';
import type { Home } from './home.js';
import { withCheckedServers } from './stdio-targets.js';

function parsePackagePattern(text: string): { name: string; version?: string } {
  const [, name, version] = /^(@?[\w*][\w.+~*/-]*)(?:(?:@|==)([\d*][\w.+~:!*-]*))?$/.exec(text.trim()) ?? [];
  if (!name)
    throw new Error('must be a name or name@version, in which * stands for anything; ranges are not read');
  return { name, version };
}

function parseHosts(text: string): string {
  const { place, methods, path } = parseRule(text);
  if ('hosts' in place && !methods && !path && !place.port) return place.hosts;
  throw new Error('must be a host, *.domain or a CIDR range');
}

const nameServer = z
  .string()
  .refine(
    (text) => isIP(text) || isIP(/^\[?(.*?)\]?:\d{1,5}$/.exec(text)?.[1] ?? ''),
    'must be an address, with or without a port',
  );

const packagePatterns = z.array(parsedBy(parsePackagePattern));

const registryFields = {
  mirror: webAddress.optional(),
  ...credentialFields,
  allow: packagePatterns.optional(),
  deny: packagePatterns.default([]),
};

const registry = section({ ...registryFields, minimumAge: duration.default(0) }).transform(
  ({ minimumAge, ...rest }) => ({ ...rest, minimumAgeMs: minimumAge }),
);

/** apt takes no `minimumAge`: its indexes have no dates, and are signed. */
const apt = section(registryFields).transform((rest) => ({ ...rest, minimumAgeMs: 0 }));

const oauth2 = z.strictObject({
  tokenUrl: webAddress,
  clientId: secretTemplate,
  clientSecret: secretTemplate,
  scope: z.string().optional(),
  audience: z.string().optional(),
  authentication: z.enum(['basic', 'body']).default('basic'),
});

/**
 * The sections of writ.yaml for outbound traffic: targets, secrets, the upstream proxy and package
 * registries.
 */
export function egressSections(home: Home) {
  const minting = z
    .strictObject({
      oauth2: oauth2.optional(),
      command: commandIn(home).optional(),
      lifetime: duration.optional(),
    })
    .refine(
      ({ oauth2, command, lifetime }) => (oauth2 ? !command && !lifetime : command),
      'needs either oauth2, or command with its lifetime if it has one',
    )
    .transform(({ oauth2, command = [], lifetime }) =>
      oauth2 ? { oauth2 } : { command, lifetimeMs: lifetime },
    );
  const target = targetSchema({
    certificateFile: certificateFile(home),
    documentFile: pathIn(home).refine(
      existsSync,
      'names no file; write a path, starting from the folder of writ.yaml',
    ),
    toolSettings: toolSettingsSchema,
  });
  return {
    targets: orEmpty(z.preprocess(withModelApiDefaults, z.record(targetName, target))).transform(
      (targets, context) => withCheckedServers(targets, home, context),
    ),
    secrets: section({
      keyFile: pathIn(home).default(home.secretKey),
      minted: orEmpty(z.record(secretName, minting)),
    }),
    egress: section({
      proxy: z
        .strictObject({
          url: origin,
          basic: credentialFields.basic,
          except: z.array(parsedBy(parseHosts)).default([]),
        })
        .optional(),
      dns: z.array(nameServer).min(1).optional(),
      ca: certificateFile(home).optional(),
    }),
    packages: section({ npm: registry, pypi: registry, apt, cacheMb: z.int().min(0).default(2048) }),
  };
}
