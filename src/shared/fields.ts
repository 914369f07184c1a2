import { posix } from 'node:path';
import { z } from 'zod';
import { parseArtifactUri } from './artifact.js';
import { parseDuration } from './duration.js';
import { messageOf } from './errors.js';
import { limits } from './limits.js';

export const WORKSPACE = '/workspace';
export const SANDBOX_HOME = '/home/writ';
/** The folders of a sandbox that are writable and that a snapshot saves. */
export const WRITABLE_PATHS = [WORKSPACE, SANDBOX_HOME, '/tmp'];

/** The name of a tenant, an environment, a template or a volume. */
export const shortName = z
  .string()
  .regex(/^[A-Za-z0-9][\w.-]{0,62}$/, 'must be 1 to 63 letters, digits, "_", "." or "-"');

export const tenantName = shortName;

export const identifier = z
  .string()
  .regex(/^(?!\.+$)\P{Cc}{1,200}$/u, 'must be 1 to 200 printable characters, and not only dots');

export const textWithoutNul = z
  .string()
  .refine((text) => !text.includes('\0'), 'must not hold a NUL character');

/** Text that `parse` turns into a value, or refuses with an Error that names the cause. */
export function parsedBy<Value>(parse: (text: string) => Value): z.ZodType<Value, string> {
  return z
    .string()
    .max(4096)
    .transform((text, context) => {
      try {
        return parse(text);
      } catch (error) {
        context.addIssue({ code: 'custom', message: messageOf(error) });
        return z.NEVER;
      }
    });
}

const OVERLONG_HOST = /^[^:]*:[/\\\s]*[^/\\\s?#][^/\\?#]{1024}/;

/** A URL, kept as it was typed. Normalising it would percent-encode the braces of a `{{placeholder}}`. */
export const webAddressAsTyped = z
  .string('must be an http:// or https:// URL')
  // Check the length first: parsing takes quadratic time on a host name that is not ASCII.
  .refine((text) => text.length <= limits.headerBytes, { error: 'is longer than 64 KiB', abort: true })
  .refine((text) => !OVERLONG_HOST.test(text), { error: 'has too long a host name', abort: true })
  .check(z.url({ protocol: /^https?$/, error: 'must be an http:// or https:// URL', abort: true }))
  .refine(
    (text) => !/^\w+:\/\/[^/]*@/.test(text),
    'must not hold a login; give that to a target, as a secret',
  );

export const webAddress = webAddressAsTyped.transform((text) => new URL(text).href);

export const headerName = z
  .string()
  .regex(/^[\w!#$%&'*+.^`|~-]+$/, 'is not a header name')
  .refine(
    (name) => !/^(connection|content-length|transfer-encoding|upgrade|accept-encoding)$/i.test(name),
    'is set by the proxy',
  );

export const HEADER_VALUE = /^[\t -~\x80-\xff]*$/;

export const headerValue = z
  .union([z.string(), z.int()], 'must be text; put it in quotes')
  .transform(String)
  .refine((text) => HEADER_VALUE.test(text), 'must be one line of Latin-1 text');

export const variableName = z
  .string()
  .regex(/^[A-Za-z_]\w*$/, 'must be letters, digits and "_", and not start with a digit');

export const sandboxPath = textWithoutNul.min(1).max(4096);

export const withHome = (path: string): string => path.replace(/^~(?=\/|$)/, SANDBOX_HOME);

/** The path relative to the workspace, or undefined if it leads outside. */
export function withinWorkspace(path: string): string | undefined {
  const relative = posix.relative(WORKSPACE, posix.resolve(WORKSPACE, path));
  return relative === '..' || relative.startsWith('../') ? undefined : relative;
}

/** The glob that matches only this path of the workspace, and what lies below it. */
export const globFor = (path: string): string => path.replace(/[^\p{L}\p{N}/._ -]/gu, '\\$&') || '.';

export const port = z.int().min(1).max(65_535);

export const artifactUri = z
  .string()
  .refine((uri) => parseArtifactUri(uri), 'must be an artifact:// URI that Writ gave out');

export const fileContent = z.union(
  [
    z.string(),
    z
      .strictObject({
        text: z.string().optional(),
        base64: z
          .string()
          .transform((text) => text.replace(/\s/g, ''))
          .refine((text) => Buffer.from(text, 'base64').toString('base64') === text, 'is not padded base64')
          .optional(),
        uri: artifactUri.optional(),
        mode: z
          .string()
          .regex(/^0?[0-7]{3}$/, 'must be octal permissions, such as "0755"')
          .optional(),
      })
      .refine(
        ({ text, base64, uri }) => [text, base64, uri].filter((v) => v !== undefined).length === 1,
        'needs exactly one of text, base64 and uri',
      ),
  ],
  'must be text (put a number in quotes), { base64 } or { uri }',
);
export type FileContent = z.output<typeof fileContent>;

export function uriOf(content: FileContent | undefined): string[] {
  return typeof content === 'object' && content.uri ? [content.uri] : [];
}

/** The folders that lead to a relative path, outermost first. */
export function parentsOf(path: string): string[] {
  return Array.from(path.matchAll(/\//g), ({ index }) => path.slice(0, index));
}

export const duration = z.preprocess(
  (given) => (typeof given === 'number' ? String(given) : given),
  parsedBy((text) => parseDuration(text, 'the value')),
);
