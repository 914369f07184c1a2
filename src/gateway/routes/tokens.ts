import { z } from 'zod';
import { type ConsoleLink, loginLink } from '../../shared/console-links.js';
import { WritError } from '../../shared/errors.js';
import { identifier } from '../../shared/fields.js';
import { roles } from '../../shared/record.js';
import { actorOf, newToken, TOKEN_BYTES } from '../../stores/ledger/access/tokens.js';
import { isAdmin, requireOpenTenant, requireRole } from '../auth.js';
import { jsonBody } from '../body.js';
import { idempotencyHeader, idempotencyIdOf } from '../parameters.js';
import { Router } from '../router.js';

const tokenRequest = z.strictObject({ role: z.enum(roles), name: identifier.optional() });
const linkRequest = z.strictObject({ approver: identifier.optional() });

export const tokenRoutes = new Router()
  .guard('/v1/tokens', requireRole('admin'))
  .add(
    {
      operationId: 'createToken',
      method: 'post',
      path: '/v1/tokens',
      summary: 'Create an API token',
      middleware: [requireOpenTenant],
      headers: idempotencyHeader,
      body: jsonBody('TokenOrder', tokenRequest),
      responses: { 201: 'Object' },
    },
    async (context, { services: { ledger, secrets }, headers, readBody }) => {
      const { role, name } = await readBody();
      const { caller } = context.var;
      const idempotencyId = idempotencyIdOf(context, headers, { role, name });
      // Only a token's hash is stored, so derive the token from the idempotency id: a retry then gets the
      // same token.
      const token =
        idempotencyId && newToken(Buffer.from(secrets.derive(`token ${idempotencyId}`, TOKEN_BYTES), 'hex'));
      return context.json(
        { ...(await ledger.tokens.create(caller, role, name, token)), tenant: caller.tenant },
        201,
      );
    },
  )
  .add(
    {
      operationId: 'listTokens',
      method: 'get',
      path: '/v1/tokens',
      summary: 'List tokens, without their values',
      responses: { 200: 'Object' },
    },
    async (context, { services: { ledger } }) =>
      context.json({ tokens: await ledger.tokens.list(context.var.caller.tenant) }),
  )
  .add(
    {
      operationId: 'revokeToken',
      method: 'delete',
      path: '/v1/tokens/{id}',
      summary: 'Revoke a token',
      responses: { 200: 'Object' },
    },
    async (context, { services: { ledger }, params: { id: tokenId } }) => {
      const { caller } = context.var;
      if (await ledger.tokens.revoke(caller.tenant, tokenId, actorOf(caller)))
        return context.json({ tokenId, revoked: true });
      throw new WritError(
        'not_found',
        `Tenant ${caller.tenant} has no such token. \`writ token ls\` lists their ids.`,
      );
    },
  )
  .add(
    {
      operationId: 'createConsoleLink',
      method: 'post',
      path: '/v1/console/links',
      summary:
        'Create a link that logs in to the console once: as the caller, or as a new approver of that name',
      middleware: [requireOpenTenant],
      body: jsonBody('ConsoleLinkRequest', linkRequest, { isOptional: true }),
      responses: { 201: 'Object' },
    },
    async (context, { services: { ledger, url }, readBody }) => {
      const { caller } = context.var;
      const { approver: name } = await readBody();
      if (name && !isAdmin(context))
        throw new WritError(
          'forbidden',
          'A link for an approver needs a token with the role admin. Ask an admin for the link.',
        );
      // Nobody is told the approver's token. It exists to be listed, audited and revoked like any other.
      const approver = name
        ? await ledger.tokens.find((await ledger.tokens.create(caller, 'approver', name)).token)
        : undefined;
      if (name && !approver)
        throw new WritError('not_found', "The approver's token was revoked just now. Make the link again.");
      const { secret, expiresAt } = await ledger.consoleSessions.createLink(caller, approver);
      return context.json(
        {
          url: loginLink(url, secret),
          expiresAt,
          tokenId: (approver ?? caller).tokenId,
        } satisfies ConsoleLink,
        201,
      );
    },
  );
