// Stand-ins for the images that docker-compose.yml pulls, made from the servers that the other tests run.

import {
  chmodSync,
  chownSync,
  cpSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  realpathSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { basename, dirname, join } from 'node:path';
import which from 'which';
import { parse } from 'yaml';
import { findTemporal } from '../../../dist/local/temporal-program.js';
import { findServer, mustRun, ROOT } from '../processes.js';
import { layerFromFiles } from './archive.js';
import { addBusybox, addLibraries, addProgram } from './programs.js';

const USERS = { root: 0, postgres: 999, temporal: 1000 };
const ENTRYPOINTS = new URL('entrypoints/', import.meta.url);
const SOURCE = readFileSync(new URL(import.meta.url));
const PATH = 'PATH=/usr/local/bin:/bin';
const PGDATA = '/var/lib/postgresql/data';

/** A layer that is made again when one of the programs changes, or this file. */
function layerOf(name, programs, fill) {
  const versions = programs.map((path) => `${realpathSync(path)} ${statSync(path).mtimeMs}`);
  return layerFromFiles(name, [...versions, SOURCE], fill);
}

function copy(root, path, to = path) {
  cpSync(realpathSync(path), join(root, to), { recursive: true, dereference: true });
}

const shellLayer = () =>
  layerOf('shell', [which.sync('busybox'), '/usr/bin/curl'], async (root) => {
    await addBusybox(root);
    await addProgram(root, '/usr/bin/curl');
  });

const staticProgramLayer = (program) =>
  layerOf(basename(program), [program], (root) => copy(root, program, `/usr/local/bin/${basename(program)}`));

/** PostgreSQL finds its files relative to its programs, so they all keep their paths. */
function postgresLayer() {
  const bin = dirname(findServer('postgresql', 'postgres'));
  return layerOf('postgres', [join(bin, 'postgres')], async (root) => {
    const names = ['postgres', 'initdb', 'pg_ctl', 'pg_isready', 'psql'];
    const folders = await mustRun([join(bin, 'pg_config'), '--sharedir', '--pkglibdir']);
    const [share, modules] = folders.trim().split('\n');
    const files = [
      ...names.map((name) => join(bin, name)),
      ...['plpgsql.so', 'dict_snowball.so'].map((name) => join(modules, name)),
    ];
    for (const path of [...files, share, '/usr/share/zoneinfo'].filter(existsSync)) copy(root, path);
    await addLibraries(root, files);
    mkdirSync(join(root, 'usr/local/bin'), { recursive: true });
    for (const name of names) symlinkSync(join(bin, name), join(root, 'usr/local/bin', name));
  });
}

/** The users, their folders, and the scripts in entrypoints/. */
function settingsLayer() {
  const scripts = readdirSync(ENTRYPOINTS).map((name) => [name, readFileSync(new URL(name, ENTRYPOINTS))]);
  return layerFromFiles('settings', [...scripts.flat(), SOURCE], (root) => {
    const at = (path) => join(root, path);
    for (const path of ['etc', 'tmp', 'data', 'usr/local/bin', PGDATA, 'var/lib/temporal'])
      mkdirSync(at(path), { recursive: true });
    chmodSync(at('tmp'), 0o1777);
    chownSync(at(PGDATA), USERS.postgres, USERS.postgres);
    chownSync(at('var/lib/temporal'), USERS.temporal, USERS.temporal);
    const lines = (line) => Object.entries(USERS).map(line).join('');
    writeFileSync(
      at('etc/passwd'),
      lines(([name, id]) => `${name}:x:${id}:${id}::/tmp:/bin/sh\n`),
    );
    writeFileSync(
      at('etc/group'),
      lines(([name, id]) => `${name}:x:${id}:\n`),
    );
    for (const [name, text] of scripts) writeFileSync(at(`usr/local/bin/${name}`), text, { mode: 0o755 });
    for (const name of ['nc', 'temporal-sql-tool']) symlinkSync(`${name}.sh`, at(`usr/local/bin/${name}`));
  });
}

/** Each has the name that docker-compose.yml uses, and takes the variables and arguments that the file gives it. */
export async function standInImages() {
  const { services } = parse(readFileSync(join(ROOT, 'docker-compose.yml'), 'utf8'), { merge: true });
  const [shell, settings, postgres, temporal, weed] = await Promise.all([
    shellLayer(),
    settingsLayer(),
    postgresLayer(),
    staticProgramLayer(findTemporal()),
    staticProgramLayer(findServer('seaweedfs', 'weed')),
  ]);
  const image = (service, layers, config) => ({
    name: services[service].image,
    config: { Env: [PATH], ...config },
    layers: [shell, ...layers, settings],
  });
  const asTemporal = { User: '1000:1000', Env: [PATH, 'TEMPORAL_VERSION_CHECK_DISABLED=1'] };
  return {
    postgres: image('postgres', [postgres], {
      Env: [PATH, `PGDATA=${PGDATA}`, 'PGHOST=/tmp'],
      Entrypoint: ['postgres.sh'],
      Cmd: ['postgres'],
      StopSignal: 'SIGINT',
    }),
    temporal: image('temporal', [temporal], { ...asTemporal, Cmd: ['temporal.sh'] }),
    temporalTools: image('temporal-schema', [temporal, postgres], { ...asTemporal, Cmd: ['sh'] }),
    temporalUi: image('temporal-ui', [], { ...asTemporal, Cmd: ['temporal-ui.sh'] }),
    seaweedfs: image('s3', [weed], { Entrypoint: ['seaweedfs.sh'], WorkingDir: '/data' }),
  };
}
