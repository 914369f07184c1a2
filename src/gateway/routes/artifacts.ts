import { ReadableStream } from 'node:stream/web';
import { Hono } from 'hono';
import { formatArtifactUri } from '../../shared/artifact.js';
import { limits } from '../../shared/limits.js';
import { isAdmin, record, requireOpenTenant, requireRole } from '../auth.js';
import type { Api, GatewayDependencies } from '../context.js';
import { boundedBody, byteOffset, queryOf } from '../input.js';

export function artifactRoutes({ artifacts, assertRoom, ledger }: GatewayDependencies): Hono<Api> {
  return new Hono<Api>()
    .post('/', requireRole('runtime'), requireOpenTenant(ledger), async (context) => {
      assertRoom();
      const body = boundedBody(context, limits.uploadBytes);
      const { uri, sha256, bytes, mime } = await artifacts.upload(context.var.caller.tenant, body);
      return context.json({ uri, sha256, bytes, mime }, 201);
    })
    .get('/:tenant/:id', async (context) => {
      const { tenant } = context.var.caller;
      const { offset } = queryOf(context, { offset: byteOffset });
      const uri = formatArtifactUri(context.req.param('tenant'), context.req.param('id'));
      const artifact = await artifacts.describe(tenant, uri, { allowQuarantined: isAdmin(context) });
      if (artifact.scan === 'quarantined' && offset < artifact.bytes)
        await record(ledger, context, { event: 'artifact.released', details: { uri } });
      const content = await artifacts.open(tenant, artifact, offset);
      return context.body(ReadableStream.from(content), 200, {
        'Content-Type': artifact.mime,
        'Content-Length': String(Math.max(0, artifact.bytes - offset)),
        // A workload wrote these bytes, so a browser must not run them.
        'Content-Disposition': 'attachment',
        'X-Content-Type-Options': 'nosniff',
        'Writ-Sha256': artifact.sha256,
        'Writ-Mode': artifact.mode,
      });
    });
}
