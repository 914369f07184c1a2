import { execFileSync } from 'node:child_process';
import { mkdirSync, mkdtempSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { digest } from './registries.js';
import { startSite } from './sites.js';

const ARCHITECTURE = { x64: 'amd64', arm64: 'arm64' }[process.arch];

/** A signed Debian archive on loopback, whose packages dpkg-deb builds. It has the one suite `stable`. */
export async function startAptArchive(folder) {
  const site = await startSite();
  const keyring = mkdtempSync(join(folder, 'gpg-'));
  const gpg = (args, input) =>
    execFileSync('gpg', ['--homedir', keyring, '--batch', '--passphrase', '', ...args], {
      input,
      stdio: 'pipe',
    });
  gpg(['--quick-generate-key', 'Test archive <archive@example.test>', 'ed25519', 'sign', 'never']);
  const serve = (path, bytes) => {
    site.routes[`/debian/${path.replaceAll('+', '%2b')}`] = (_, response) => response.end(bytes);
  };
  const stanzas = [];

  function signIndex() {
    const plain = Buffer.from(stanzas.join('\n'));
    const path = `main/binary-${ARCHITECTURE}/Packages`;
    const indexes = Object.entries({ [path]: plain, [`${path}.gz`]: gzipSync(plain) });
    for (const [name, bytes] of indexes) serve(`dists/stable/${name}`, bytes);
    const release = [
      ...['Suite: stable', 'Components: main', `Architectures: ${ARCHITECTURE}`],
      `Date: ${new Date(Date.now() - 3_600_000).toUTCString()}`,
      'SHA256:',
      ...indexes.map(([name, bytes]) => ` ${digest('sha256', bytes)} ${bytes.length} ${name}`),
    ];
    const signed = gpg(['--clearsign', '--digest-algo', 'SHA256'], `${release.join('\n')}\n`);
    serve('dists/stable/InRelease', signed);
  }

  /** Builds and lists a package. Each of its `files` is executable. */
  function publish(name, version, { depends, compression = 'xz', files } = {}) {
    const root = mkdtempSync(join(folder, 'deb-'));
    const control = [
      ...[`Package: ${name}`, `Version: ${version}`, `Architecture: ${ARCHITECTURE}`],
      ...(depends ? [`Depends: ${depends}`] : []),
      ...['Maintainer: Test <archive@example.test>', 'Description: a test package\n'],
    ].join('\n');
    const program = { [`usr/bin/${name}`]: `#!/bin/sh\necho ${name} ${version}\n` };
    for (const [path, text] of Object.entries({ 'DEBIAN/control': control, ...program, ...files })) {
      mkdirSync(dirname(join(root, 'tree', path)), { recursive: true, mode: 0o755 });
      writeFileSync(join(root, 'tree', path), text, { mode: 0o755 });
    }
    const options = ['--root-owner-group', `-Z${compression}`, '--build', 'tree', 'built.deb'];
    execFileSync('dpkg-deb', options, { cwd: root, stdio: 'pipe' });
    const bytes = readFileSync(join(root, 'built.deb'));
    const path = `pool/main/${name[0]}/${name}/${name}_${version.replace(/^\d+:/, '')}_${ARCHITECTURE}.deb`;
    const sha256 = digest('sha256', bytes);
    stanzas.push(`${control}Filename: ${path}\nSize: ${bytes.length}\nSHA256: ${sha256}\n`);
    serve(path, bytes);
    signIndex();
    return { path, sha256, architecture: ARCHITECTURE };
  }

  site.routes['*'] = (_, response) => response.writeHead(404).end();
  const url = `http://${site.address}/debian/`;
  return {
    ...site,
    url,
    publish,
    serve,
    /** Workspace files with which apt uses only this archive. */
    files: {
      'archive.asc': String(gpg(['--armor', '--export'])),
      'archive.list': `deb [signed-by=/workspace/archive.asc] ${url} stable main\n`,
    },
    async stop() {
      execFileSync('gpgconf', ['--homedir', keyring, '--kill', 'gpg-agent']);
      await site.stop();
    },
  };
}
