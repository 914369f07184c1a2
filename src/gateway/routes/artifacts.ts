import { ReadableStream } from 'node:stream/web';
import { formatArtifactUri } from '../../shared/artifact.js';
import { limits } from '../../shared/limits.js';
import { isAdmin, recordInAudit, requireOpenTenant, requireRole } from '../auth.js';
import { streamedBody } from '../body.js';
import { position } from '../parameters.js';
import { Router } from '../router.js';

export const artifactRoutes = new Router()
  .add(
    {
      operationId: 'upload',
      method: 'post',
      path: '/v1/artifacts',
      summary: 'Store bytes',
      middleware: [requireRole('runtime'), requireOpenTenant],
      body: streamedBody(limits.uploadBytes),
      responses: { 201: 'Upload' },
    },
    async (context, { services, readBody }) => {
      services.assertRoom();
      const { uri, sha256, bytes, mime } = await services.artifacts.upload(
        context.var.caller.tenant,
        await readBody(),
      );
      return context.json({ uri, sha256, bytes, mime }, 201);
    },
  )
  .add(
    {
      operationId: 'download',
      method: 'get',
      path: '/v1/artifacts/{tenant}/{id}',
      summary: "Fetch an artifact's bytes",
      query: { offset: position('The byte offset to begin at') },
      responses: { 200: 'bytes' },
    },
    async (context, { services: { artifacts }, params, query: { offset } }) => {
      const { tenant } = context.var.caller;
      const uri = formatArtifactUri(params.tenant, params.id);
      const artifact = await artifacts.describe(tenant, uri, { allowQuarantined: isAdmin(context) });
      if (artifact.scan === 'quarantined' && offset < artifact.bytes)
        await recordInAudit(context, { event: 'artifact.released', details: { uri } });
      const content = await artifacts.open(tenant, artifact, offset);
      return context.body(ReadableStream.from(content), 200, {
        'Content-Type': artifact.mime,
        'Content-Length': String(Math.max(0, artifact.bytes - offset)),
        // Sandboxed code may have written these bytes, so tell browsers to download them and never render
        // them.
        'Content-Disposition': 'attachment',
        'X-Content-Type-Options': 'nosniff',
        'Writ-Sha256': artifact.sha256,
        'Writ-Mode': artifact.mode,
      });
    },
  );
