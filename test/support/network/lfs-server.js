import { buffer, json } from 'node:stream/consumers';

const TYPE = 'application/vnd.git-lfs+json';

/** Adds the Git LFS batch and basic transfer APIs for /app.git to a site. Returns the stored objects, by id. */
export function serveLfs(site, origin) {
  const objects = new Map();
  site.routes['/app.git/info/lfs/objects/batch'] = async (request, response) => {
    const { operation, objects: asked } = await json(request);
    site.seen.at(-1).operation = operation;
    const answered = asked.map(({ oid, size }) => {
      site.routes[`/lfs/${oid}`] = async (transfer, result) => {
        if (transfer.method === 'PUT') objects.set(oid, await buffer(transfer));
        result.end(transfer.method === 'GET' ? objects.get(oid) : undefined);
      };
      return { oid, size, authenticated: true, actions: { [operation]: { href: `${origin}/lfs/${oid}` } } };
    });
    response.setHeader('Content-Type', TYPE).end(JSON.stringify({ objects: answered }));
  };
  return objects;
}
