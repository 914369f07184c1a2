import { z } from 'zod';
import { expectations } from '../expectation-schema.js';
import { headerName, parsedBy, variableName, webAddress } from '../fields.js';
import { findString, isObject, ownValue } from '../json.js';
import { hasPlaceholder } from '../placeholder-syntax.js';
import { secretName, secretTemplate } from '../secrets/template.js';
import { risks } from '../ticket.js';
import { chosenBy } from '../validate.js';
import { awsSettings, oauthSettings } from './authorization.js';
import { type PathPattern, parsePathPattern } from './path-pattern.js';
import { parseMethods, TARGET_NAME } from './rule.js';
import { parseHostKey, parseSshAddress } from './ssh-address.js';
import { stdioServer } from './stdio-server.js';
import { type ToolSettings, toolFieldsOf } from './tool-fields.js';

export const registryNames = ['npm', 'pypi', 'apt'] as const;
export type RegistryName = (typeof registryNames)[number];
/** What the mode `audited` includes. It leaves out apt, since a .deb's scripts cannot be turned off. */
export const auditedRegistries: RegistryName[] = ['npm', 'pypi'];

/** The name in a ticket for every public host that is not a configured target. */
export const INTERNET = 'internet';
const RESERVED = ['sandbox', 'artifacts', 'capability', 'localhost', INTERNET, ...registryNames];

export const origin = webAddress
  .refine((href) => href === `${new URL(href).origin}/`, 'must be only a scheme, a host and a port')
  .transform((href) => new URL(href).origin);

/** The credentials that the proxy adds to each request. */
export const credentialFields = {
  headers: z.record(headerName, secretTemplate).default({}),
  basic: z.strictObject({ user: secretTemplate, password: secretTemplate }).optional(),
};
export type Credentials = z.output<z.ZodObject<typeof credentialFields>>;

export const hasAuthorizationHeader = ({ headers }: Credentials): boolean =>
  Object.keys(headers).some((name) => /^authorization$/i.test(name));

const singleAuthorization = z.superRefine<Credentials & { aws?: object; oauth?: object }>(
  (target, context) => {
    const given = (['basic', 'aws', 'oauth'] as const).filter((field) => target[field]);
    const extra = given[hasAuthorizationHeader(target) ? 0 : 1];
    if (extra)
      context.addIssue({
        code: 'custom',
        path: [extra],
        message: 'is itself an Authorization header; keep one of the two',
      });
  },
);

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

const riskLevels = z.strictObject({
  read: z.enum(risks).default('low'),
  write: z.enum(risks).default('medium'),
});
/** `destructive` is the risk of SQL such as DROP, or a DELETE of a whole table. Default: high. */
const sqlRisk = riskLevels.extend({ destructive: z.enum(risks).optional() }).prefault({});

const common = {
  connectTo: hostAndPort.optional(),
  risk: riskLevels.prefault({}),
  // No default, because an approval holds a hash of the target's settings, and a new field would change that
  // hash.
  onlyCapabilities: z.boolean().optional(),
};
/** The longest that the target can take to apply a write after the connection has closed. */
const settleMs = z.int().min(0).optional();
/** What the response to every write must contain, for a target that reports failures with a 2xx status. */
const success = expectations
  .refine(
    (given) => !findString(given, hasPlaceholder),
    'holds for every write, so it takes no {{placeholder}}',
  )
  .optional();
const exactReads = z.array(z.string().trim().min(1)).default([]);

/** The parts of a target's schema that need the file system or the request's schema, which this folder lacks. */
interface OutsideSchemas {
  /** Turns a path into the certificates in that file. */
  certificateFile: z.ZodType<string, string>;
  /** Makes a path absolute. */
  documentFile: z.ZodType<string, string>;
  toolSettings: z.ZodType<ToolSettings>;
}

/** For targets that Writ itself declares, which name no file and have no tools. */
const UNUSED: OutsideSchemas = {
  certificateFile: z.string(),
  documentFile: z.string(),
  toolSettings: z.never(),
};

/** The schema for each kind of target, by the key that holds its address. */
function kindsOfTarget({ certificateFile, documentFile, toolSettings }: OutsideSchemas) {
  const ca = certificateFile.optional();
  const toolFields = toolFieldsOf(toolSettings);
  const oauth = oauthSettings(hostAndPort, certificateFile).optional();
  const mcpFields = { reads: exactReads, ...toolFields, settleMs, success };
  return {
    origin: z
      .strictObject({
        origin,
        ...common,
        ca,
        reads: z.array(parsedBy(parseRead)).default([]),
        ...credentialFields,
        aws: awsSettings.optional(),
        oauth,
        // Environment variables that get a dummy value, for tools that refuse to start without a token.
        placeholders: z.array(variableName).default([]),
        // The secrets that a browser may type into this target's pages.
        logins: z.array(secretName).default([]),
        // Whether a request that gets credentials may keep its Range header.
        ranges: z.boolean().default(false),
        inspect: z.boolean().default(true),
        openapi: documentFile.optional(),
        ...toolFields,
        idempotency: z.strictObject({ header: headerName, windowMs: z.int().min(1) }).optional(),
        settleMs,
        success,
      })
      .refine(
        ({ inspect, headers, basic, aws, oauth }) =>
          inspect || (!basic && !aws && !oauth && Object.keys(headers).length === 0),
        {
          path: ['inspect'],
          message: 'cannot be false for a target with credentials, which are added inside the TLS',
        },
      )
      .check(singleAuthorization)
      .transform((target) => ({ ...target, kind: 'http' as const })),
    tcp: z
      .strictObject({
        // Parsed as a web address would be, so that the host has the same form as in a request.
        tcp: hostAndPort
          .refine((text) => !/:0+$/.test(text), 'needs a port from 1 to 65535')
          .transform(
            (text) =>
              `${new URL(`http://${text}`).hostname.replace(/\.$/, '')}:${Number(text.replace(/.*:/, ''))}`,
          ),
        ...common,
      })
      .transform((target) => ({ ...target, kind: 'tcp' as const })),
    postgres: z
      .strictObject({ postgres: secretTemplate.min(1), ...common, risk: sqlRisk, ca })
      .transform((target) => ({ ...target, kind: 'postgres' as const })),
    mysql: z
      .strictObject({
        mysql: secretTemplate.min(1),
        ...common,
        risk: sqlRisk,
        ca,
        // The table in which each write leaves a row, so that Writ can find out whether it committed.
        commitTable: z
          .string()
          .regex(/^(\w+\.)?\w+$/, 'must be the name of a table, such as writ_commits or ops.writ_commits')
          .optional(),
        settleMs,
      })
      // A resend keeps the first send's recovery token, whose missing row would then pass for proof of no effect.
      .refine((target) => target.commitTable === undefined || target.settleMs === undefined, {
        path: ['settleMs'],
        message:
          'cannot be combined with commitTable, which settles a lost commit by itself; keep one of the two',
      })
      .transform((target) => ({ ...target, kind: 'mysql' as const })),
    mcp: z
      .strictObject({
        mcp: webAddress,
        ...common,
        ca,
        ...mcpFields,
        ...credentialFields,
        oauth,
      })
      .check(singleAuthorization)
      .transform((target) => ({ ...target, kind: 'mcp' as const, origin: new URL(target.mcp).origin })),
    // Not a key of its own: this is a target whose `mcp` is a server to run, and not an address.
    stdio: z
      .strictObject({ mcp: stdioServer, ...common, ...mcpFields })
      .omit({ connectTo: true })
      .transform((target) => ({ ...target, kind: 'stdio' as const })),
    ssh: z
      .strictObject({
        ssh: parsedBy(parseSshAddress),
        ...common,
        key: secretTemplate.min(1),
        passphrase: secretTemplate.optional(),
        hostKey: parsedBy(parseHostKey),
        forcedCommand: z.boolean().optional(),
        reads: exactReads,
        settleMs,
      })
      .transform((target) => ({ ...target, kind: 'ssh' as const })),
  };
}

export function targetSchema(outside: OutsideSchemas = UNUSED): z.ZodType<Target> {
  const { stdio, ...byKey } = kindsOfTarget(outside);
  const kinds = Object.entries(byKey);
  const none = z.never(`needs one of ${kinds.map(([key]) => key).join(', ')}`);
  return chosenBy<Target>([...kinds.map(([, kind]) => kind), stdio], (given) => {
    if (!isObject(given)) return none;
    return isObject(given.mcp) ? stdio : (kinds.find(([key]) => key in given)?.[1] ?? none);
  });
}

/** Whether an entry of writ.yaml has one of the keys that say where a target is, such as `origin`. */
export const hasAddress = (given: object): boolean =>
  Object.keys(kindsOfTarget(UNUSED)).some((key) => key in given);

export const targetName = z
  .string()
  .regex(TARGET_NAME, 'must be a letter, then letters, digits, "_" or "-"')
  .refine((name) => !RESERVED.includes(name), "is a name of Writ's own; choose another");

type Kinds = ReturnType<typeof kindsOfTarget>;
export type Target = z.output<Kinds[keyof Kinds]>;
export type TargetOf<Kind extends Target['kind']> = Extract<Target, { kind: Kind }>;
export type HttpTarget = TargetOf<'http'>;
export type TcpTarget = TargetOf<'tcp'>;
export type Targets = Record<string, Target>;

/** Where a target is, such as `https://shop.test` or `tcp://cache.test:6379`. */
export const urlOfTarget = (target: TargetOf<'http' | 'mcp' | 'tcp'>): URL =>
  new URL(target.kind === 'tcp' ? `tcp://${target.tcp}` : target.origin);

/** Finds a target by name. If it is of none of the `kinds`, throws an Error that lists the targets that are. */
export function targetNamed<Kind extends Target['kind']>(
  targets: Targets,
  name: string,
  ...kinds: [Kind, ...Kind[]]
): TargetOf<Kind> {
  const fits = (other: string): boolean => kinds.includes(ownValue(targets, other)?.kind as Kind);
  if (fits(name)) return targets[name] as TargetOf<Kind>;
  const known = Object.keys(targets).filter(fits);
  throw new Error(
    `there is no ${kinds.filter((kind) => kind !== 'stdio').join(' or ')} target "${name}". ${known.length > 0 ? `Use one of ${known.join(', ')}, or add` : 'Add'} it to writ.yaml`,
  );
}
