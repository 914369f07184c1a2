import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { mkdirSync, mkdtempSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { reservePort } from '../ports.js';
import { eventually, ROOT, startServer } from '../processes.js';
import { startSite } from './sites.js';

export const digest = (algorithm, bytes, encoding = 'hex') =>
  createHash(algorithm).update(bytes).digest(encoding);

function archive(folder, files, command) {
  const cwd = mkdtempSync(join(folder, 'package-'));
  for (const [path, text] of Object.entries(files)) {
    mkdirSync(dirname(join(cwd, path)), { recursive: true });
    writeFileSync(join(cwd, path), text);
  }
  execFileSync(
    command[0],
    [...command.slice(1), ...new Set(Object.keys(files).map((path) => path.split('/')[0]))],
    { cwd },
  );
  return readFileSync(join(cwd, 'archive'));
}

/** A real npm registry with no uplinks. */
export async function startVerdaccio(folder) {
  const port = await reservePort();
  const url = `http://127.0.0.1:${port}/`;
  const storage = join(folder, 'verdaccio');
  const config = {
    storage,
    uplinks: {},
    max_body_size: '50mb',
    packages: { '**': { access: '$all', publish: '$all' } },
    web: { enable: false },
    log: { type: 'stdout', level: 'warn' },
  };
  writeFileSync(join(folder, 'verdaccio.json'), JSON.stringify(config));
  const server = startServer(
    [
      process.execPath,
      join(ROOT, 'node_modules/verdaccio/bin/verdaccio'),
      '-c',
      join(folder, 'verdaccio.json'),
      '-l',
      url,
    ],
    join(folder, 'verdaccio.log'),
  );
  await eventually('Verdaccio', () => fetch(`${url}-/ping`).catch(() => false));

  /** Gives the package's entry for a lock file. */
  async function publish(manifest, files = { 'index.js': `module.exports = '${manifest.version}';` }) {
    const entries = Object.entries({ ...files, 'package.json': JSON.stringify(manifest) });
    const tarball = archive(
      folder,
      Object.fromEntries(entries.map(([path, text]) => [`package/${path}`, text])),
      ['tar', '-czf', 'archive'],
    );
    return publishTarball(manifest, tarball);
  }

  async function publishTarball(manifest, tarball) {
    const { name, version } = manifest;
    const file = `${name.split('/').at(-1)}-${version}.tgz`;
    const dist = {
      tarball: `${url}${name}/-/${file}`,
      shasum: digest('sha1', tarball),
      integrity: `sha512-${digest('sha512', tarball, 'base64')}`,
    };
    const response = await fetch(url + name.replace('/', '%2f'), {
      method: 'PUT',
      headers: { 'Content-Type': 'application/json' },
      body: JSON.stringify({
        name,
        'dist-tags': { latest: version },
        versions: { [version]: { ...manifest, dist } },
        _attachments: { [file]: { data: tarball.toString('base64'), length: tarball.length } },
      }),
    });
    if (!response.ok) throw new Error(await response.text());
    return { version, resolved: dist.tarball, integrity: dist.integrity };
  }

  function backdate(name, version, days) {
    const file = join(storage, name, 'package.json');
    const packument = JSON.parse(readFileSync(file, 'utf8'));
    packument.time[version] = new Date(Date.now() - days * 86_400_000).toISOString();
    writeFileSync(file, JSON.stringify(packument));
  }

  return { url, publish, publishTarball, backdate, stop: () => server.stop('SIGKILL') };
}

/** Python's simple API: in JSON, or for a project whose name ends in "html", as older mirrors give it. */
export async function startPythonIndex(folder) {
  const site = await startSite();
  const projects = {};
  function publish(name, version, { days = 30, source = false } = {}) {
    const stem = `${name.replaceAll('-', '_')}-${version}`;
    const metadata = `Metadata-Version: 2.1\nName: ${name}\nVersion: ${version}\n`;
    const wheel = {
      [`${name.replaceAll('-', '_')}.py`]: `version = '${version}'\n`,
      [`${stem}.dist-info/METADATA`]: metadata,
      [`${stem}.dist-info/WHEEL`]: 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n',
      [`${stem}.dist-info/RECORD`]: '',
    };
    const [filename, bytes] = source
      ? [`${stem}.tar.gz`, archive(folder, { [`${stem}/PKG-INFO`]: metadata }, ['tar', '-czf', 'archive'])]
      : [`${stem}-py3-none-any.whl`, archive(folder, wheel, ['python3', '-m', 'zipfile', '-c', 'archive'])];
    const entry = {
      filename,
      url: `../../files/${filename}`,
      hashes: { sha256: digest('sha256', bytes) },
      'requires-python': '>=3.6',
      'upload-time': new Date(Date.now() - days * 86_400_000).toISOString(),
    };
    projects[name] = [...(projects[name] ?? []), entry];
    site.routes[`/files/${filename}`] = (_, response) => response.end(bytes);
    site.routes[`/simple/${name}/`] = (_, response) => {
      if (name.endsWith('html')) {
        const links = projects[name].map(
          (one) => `<A HREF='${one.url}#sha256=${one.hashes.sha256}' data-requires-python="&gt;=3.6">x</A>`,
        );
        return response.setHeader('Content-Type', 'text/html').end(links.join('<br>'));
      }
      response
        .setHeader('Content-Type', 'application/vnd.pypi.simple.v1+json')
        .end(JSON.stringify({ files: projects[name] }));
    };
    return entry;
  }
  site.routes['*'] = (_, response) => response.writeHead(404).end();
  return { ...site, url: `http://${site.address}/simple/`, publish };
}
