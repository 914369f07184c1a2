import { z } from 'zod';

/** Names a browser profile. Without `user`, the profile serves requests that act on behalf of no user. */
export interface ProfileAddress {
  tenant: string;
  name: string;
  user?: string;
}

export interface ProfileListing extends Omit<ProfileAddress, 'tenant'> {
  state: 'active' | 'expired' | 'revoked';
  inUse: boolean;
  updatedAt: string;
  expiresAt: string;
}

/** The end of the year 9999, in seconds since 1970. */
const LAST_SECOND = 253_402_300_799;

/** Playwright's storage state. */
export const loginState = z.strictObject({
  cookies: z.array(
    z.looseObject({
      name: z.string(),
      value: z.string(),
      domain: z.string().min(1),
      path: z.string().default('/'),
      expires: z
        .number()
        .refine(
          (time) => time === -1 || (time >= 0 && time <= LAST_SECOND),
          'must be -1, or seconds since 1970',
        )
        .default(-1),
      httpOnly: z.boolean().default(false),
      secure: z.boolean().default(false),
      sameSite: z.enum(['Strict', 'Lax', 'None']).default('Lax'),
    }),
  ),
  origins: z
    .array(
      z.looseObject({
        origin: z.url({ protocol: /^https?$/ }),
        localStorage: z.array(z.object({ name: z.string(), value: z.string() })),
      }),
    )
    .default([]),
});
export type LoginState = z.output<typeof loginState>;
