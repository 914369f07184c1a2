// All that a container on the test's engine can reach besides other containers: Debian's packages from a folder, the
// lock file's packages from npm's cache, and a DNS server that knows no name.

import { createSocket } from 'node:dgram';
import { createReadStream, readFileSync, statSync } from 'node:fs';
import { createServer } from 'node:http';
import { basename, join } from 'node:path';
import dns from 'dns-packet';

const NXDOMAIN = 3;
const [address, debianFolder, npmCache, lockFile] = process.argv.slice(2);

const locked = Object.entries(JSON.parse(readFileSync(lockFile, 'utf8')).packages)
  .filter(([, { integrity }]) => integrity)
  .map(([path, entry]) => ({ name: path.split('node_modules/').at(-1), ...entry }));

function packumentOf(name) {
  const versions = locked
    .filter((entry) => entry.name === name)
    .map((entry) => {
      const digest = Buffer.from(entry.integrity.replace('sha512-', ''), 'base64').toString('hex');
      const dist = { integrity: entry.integrity, tarball: `http://${address}/tarballs/${digest}` };
      return [entry.version, { ...entry, dist }];
    });
  // npm looks up a dependency that is given by a tag, even if it is locked.
  const tags = locked
    .map(({ dependencies }) => dependencies?.[name])
    .filter((spec) => /^[a-z]+$/.test(spec ?? ''));
  const distTags = Object.fromEntries(tags.map((tag) => [tag, versions[0][0]]));
  return { name, versions: Object.fromEntries(versions), 'dist-tags': distTags };
}

const cachedTarball = (digest) =>
  join(npmCache, '_cacache/content-v2/sha512', digest.slice(0, 2), digest.slice(2, 4), digest.slice(4));

createServer((request, response) => {
  const [, kind, ...rest] = request.url.split('/');
  const name = rest.join('/');
  if (kind === 'npm') return response.end(JSON.stringify(packumentOf(decodeURIComponent(name))));
  const file = basename(decodeURIComponent(name));
  const path = kind === 'debian' ? join(debianFolder, file) : cachedTarball(file);
  const stats = statSync(path, { throwIfNoEntry: false });
  if (!stats?.isFile()) return response.writeHead(404).end();
  createReadStream(path).pipe(response.writeHead(200, { 'content-length': stats.size }));
}).listen(80, address, () => console.log('Ready'));

const socket = createSocket('udp4', (message, sender) => {
  const { id, questions } = dns.decode(message);
  const flags = dns.RECURSION_AVAILABLE | NXDOMAIN;
  socket.send(dns.encode({ type: 'response', id, flags, questions }), sender.port, sender.address);
}).bind(53, address);
