import { z } from 'zod';
import { parseDocument } from '../shared/document.js';
import { duration, parsedBy, tenantName } from '../shared/fields.js';
import { chosenBy } from '../shared/validate.js';
import { orEmpty, pathIn, section, textFile, withVariables } from './fields.js';
import type { Home } from './home.js';

function parseWebAddress(text: string): string {
  if (!/^https?:\/\//.test(text) || !URL.canParse(text))
    throw new Error('must be an http:// or https:// URL');
  const { username, password } = new URL(text);
  if (username || password) throw new Error('must not hold a login');
  return text;
}

/** Requires HTTPS, because anyone who can alter the keys in transit can issue tickets. */
function parseKeysAddress(text: string): string {
  const { protocol, hostname } = new URL(parseWebAddress(text));
  if (protocol === 'https:' || ['127.0.0.1', '[::1]', 'localhost'].includes(hostname)) return text;
  throw new Error('must be an https:// URL, unless it is on loopback');
}

const keySet = z.object({
  keys: z
    .array(
      z.looseObject({ kty: z.string(), d: z.never('is a private key; give only the public one').optional() }),
    )
    .refine((keys) => keys.some(({ crv }) => crv === 'Ed25519'), 'holds no Ed25519 key'),
});

/** The sections of writ.yaml for policy, approvals, ticket issuers and the audit log. */
export function policySections(home: Home) {
  const keysFile = textFile(home)
    .transform(({ name, text }): unknown => parseDocument(Buffer.from(text), 'invalid_config', name))
    .pipe(keySet);
  const issuer = z.strictObject({
    jwks: chosenBy<string | z.output<typeof keySet>>([z.string(), keySet], (given) => {
      if (typeof given !== 'string') return keySet;
      return /^\w+:\/\//.test(given) ? parsedBy(parseKeysAddress) : keysFile;
    }),
    tenants: z.array(tenantName).optional(),
  });
  const webhook = z.preprocess(
    (given) => (typeof given === 'string' ? { url: given } : given),
    z.strictObject({
      url: withVariables.pipe(parsedBy(parseWebAddress)),
      secret: withVariables.optional(),
      includeSummary: z.boolean().optional(),
    }),
  );
  return {
    policy: section({
      files: z.preprocess(
        (given) => (typeof given === 'string' ? [given] : (given ?? [])),
        z.array(textFile(home)),
      ),
      version: z
        .union([z.string().min(1).max(100), z.int().transform(String)], 'must be text; put it in quotes')
        .optional(),
      approvals: section({
        expireAfter: duration.default(3_600_000).refine((afterMs) => afterMs >= 1000, 'must be at least 1s'),
        denyFor: duration.default(86_400_000).refine((forMs) => forMs >= 1000, 'must be at least 1s'),
        ownerApprovesOwn: z.boolean().optional(),
        webhook: webhook.optional(),
      }),
      issuers: orEmpty(z.record(z.string().min(1), issuer)),
    }),
    audit: section({ keyFile: pathIn(home).default(home.auditKey) }),
  };
}
