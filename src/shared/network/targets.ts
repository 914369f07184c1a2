import { z } from 'zod';
import { parsedBy, variableName, webAddress } from '../fields.js';
import { secretTemplate } from '../secrets/template.js';
import { risks } from '../ticket.js';
import { type PathPattern, parsePathPattern } from './path-pattern.js';
import { parseMethods, TARGET_NAME } from './rule.js';

export const registryNames = ['npm', 'pypi'] as const;
export type RegistryName = (typeof registryNames)[number];

/** What a ticket calls every public host that is no target. */
export const INTERNET = 'internet';
const RESERVED = ['sandbox', 'artifacts', 'localhost', INTERNET, ...registryNames];

export const origin = webAddress
  .refine((href) => href === `${new URL(href).origin}/`, 'must be only a scheme, a host and a port')
  .transform((href) => new URL(href).origin);

const headerName = z
  .string()
  .regex(/^[\w!#$%&'*+.^`|~-]+$/, 'is not a header name')
  .refine(
    (name) => !/^(connection|content-length|transfer-encoding|upgrade|accept-encoding)$/i.test(name),
    'is set by the proxy',
  );

/** What the proxy adds to each request. */
export const credentialFields = {
  headers: z.record(headerName, secretTemplate).default({}),
  basic: z.strictObject({ user: secretTemplate, password: secretTemplate }).optional(),
};
export type Credentials = z.output<z.ZodObject<typeof credentialFields>>;

function parseRead(text: string): { methods: string[]; path: PathPattern } {
  const [, methods, path] = /^\s*(\S+)\s+(\/\S*)\s*$/.exec(text) ?? [];
  if (!methods || !path) throw new Error('must be a method and a path, such as "POST /search"');
  return { methods: parseMethods(methods), path: parsePathPattern(path) };
}

const hostAndPort = z
  .string()
  .refine(
    (text) => /^[^/@?#\s]+:\d+$/.test(text) && URL.canParse(`http://${text}`),
    'must be host:port, such as 127.0.0.1:8443',
  );

const risk = z
  .strictObject({ read: z.enum(risks).default('low'), write: z.enum(risks).default('medium') })
  .prefault({});

/** `certificateFile` turns the path of a file into its certificates. */
export function httpTargetSchema(certificateFile: z.ZodType<string, string>) {
  return z
    .strictObject({
      origin,
      connectTo: hostAndPort.optional(),
      ca: certificateFile.optional(),
      risk,
      reads: z.array(parsedBy(parseRead)).default([]),
      ...credentialFields,
      placeholders: z.array(variableName).default([]),
      ranges: z.boolean().default(false),
      inspect: z.boolean().default(true),
      idempotency: z.strictObject({ header: headerName, windowMs: z.int().min(1) }).optional(),
      settleMs: z.int().min(0).optional(),
    })
    .refine(({ inspect, headers, basic }) => inspect || (!basic && Object.keys(headers).length === 0), {
      path: ['inspect'],
      message: 'cannot be false for a target with credentials, which are added inside the TLS',
    })
    .refine(
      ({ headers, basic }) => !basic || !Object.keys(headers).some((name) => /^authorization$/i.test(name)),
      {
        path: ['basic'],
        message: 'is itself an Authorization header; keep one of the two',
      },
    );
}

export const targetName = z
  .string()
  .regex(TARGET_NAME, 'must be a letter, then letters, digits, "_" or "-"')
  .refine((name) => !RESERVED.includes(name), "is a name of Writ's own; choose another");

export type Target = z.output<ReturnType<typeof httpTargetSchema>>;
export type Targets = Record<string, Target>;
