import { z } from 'zod';
import { webAddress, webAddressAsTyped } from '../fields.js';
import { secretTemplate } from '../secrets/template.js';
import { isOwnLoopback } from './rule.js';

const scopePart = (example: string): z.ZodString =>
  z.string().regex(/^[\w.-]{1,64}$/, `must be a name such as ${example}`);

/** The key with which Writ signs a target's requests, by AWS Signature Version 4. */
export const awsSettings = z.strictObject({
  region: scopePart('eu-west-1'),
  service: scopePart('s3 or sqs').toLowerCase(),
  accessKeyId: secretTemplate.min(1),
  secretAccessKey: secretTemplate.min(1),
  sessionToken: secretTemplate.min(1).optional(),
});
export type AwsSettings = z.output<typeof awsSettings>;

/** Where a browser is sent after a login. `writ target login` listens there. */
export const redirectUri = webAddressAsTyped.refine(
  (text) => isOwnLoopback(new URL(text)) && !/[?#]/.test(text),
  'must be on this machine and have no query, such as http://127.0.0.1:8976/callback',
);

const OWN_PARAMETERS = /^(response_type|client_id|redirect_uri|state|scope|resource|code_challenge.*)$/;

/** What an OAuth login cannot discover from the target. */
export function oauthSettings(hostAndPort: z.ZodString, certificateFile: z.ZodType<string, string>) {
  return z
    .strictObject({
      // Kept as typed, because issuers and resources are compared as text.
      issuer: webAddressAsTyped.optional(),
      resource: webAddressAsTyped.optional(),
      authorizationUrl: webAddress.optional(),
      tokenUrl: webAddress.optional(),
      clientId: secretTemplate.min(1).optional(),
      clientSecret: secretTemplate.min(1).optional(),
      authentication: z.enum(['basic', 'body']).optional(),
      scope: z.string().trim().min(1).optional(),
      parameters: z
        .record(
          z.string().refine((name) => !OWN_PARAMETERS.test(name), 'is set by Writ'),
          z.string(),
        )
        .optional(),
      redirectUri: redirectUri.optional(),
      connectTo: hostAndPort.optional(),
      ca: certificateFile.optional(),
    })
    .refine(({ authorizationUrl, tokenUrl }) => !authorizationUrl === !tokenUrl, {
      message: 'needs both authorizationUrl and tokenUrl, or neither',
    })
    .refine(({ tokenUrl, clientSecret, clientId }) => clientId || !(tokenUrl || clientSecret), {
      path: ['clientId'],
      message: 'is needed with tokenUrl or clientSecret',
    })
    .refine(({ clientSecret, issuer, tokenUrl }) => !clientSecret || issuer || tokenUrl, {
      path: ['clientSecret'],
      message: 'needs issuer or tokenUrl, so that the target cannot choose who receives the secret',
    });
}

/** How long a person has to finish a login. */
export const LOGIN_WITHIN_MS = 10 * 60_000;

/** An OAuth login that waits for a person. */
export interface LoginBegun {
  /** The link to open in a browser. */
  url: string;
  /** Where the browser is sent afterwards. The target's `oauth.redirectUri` overrides the one that was asked for. */
  redirectUri: string;
  /** Encrypted state, to be sent back with the browser's response. */
  pending: string;
}

export interface LoginDone {
  /** Whether the server gave a refresh token. Without one, the login ends at `expiresAt`. */
  refreshes: boolean;
  expiresAt?: string;
}
