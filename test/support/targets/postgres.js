import { rmSync, writeFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { dirname, join } from 'node:path';
import pg from 'pg';
import { onLoopback } from '../network/sites.js';
import { reservePort } from '../ports.js';
import {
  eventually,
  findServer,
  isRoot,
  mustRun,
  serverObstacle,
  startServer,
  temporaryFolder,
} from '../processes.js';

export const PASSWORD = 'p@ss/word-of-the-warehouse';

export const postgresObstacle = () => serverObstacle('postgresql', 'postgres');

/** A real server with a password. `writ` is an ordinary role that owns the database. */
export async function startPostgres({ tls, settings = {} } = {}) {
  const [folder, port] = [temporaryFolder('pg'), await reservePort()];
  const at = (name) => join(folder, name);
  // It will not run as root, so root is shown to it as another user.
  const program = (name) => [
    ...(isRoot ? ['unshare', '--map-user=65534', '--map-group=65534'] : []),
    join(dirname(findServer('postgresql', 'postgres')), name),
  ];
  writeFileSync(at('password'), PASSWORD);
  await mustRun([
    ...program('initdb'),
    '-D',
    at('data'),
    '-U',
    'admin',
    '--pwfile',
    at('password'),
    '-A',
    'scram-sha-256',
    '-E',
    'UTF8',
    '--no-locale',
    '--no-sync',
  ]);
  for (const name of tls ? ['cert', 'key'] : []) writeFileSync(at(name), tls[name], { mode: 0o600 });
  const all = {
    ...{
      listen_addresses: '127.0.0.1',
      port,
      unix_socket_directories: '',
      timezone: 'UTC',
      max_connections: 200,
    },
    ...(tls && { ssl: 'on', ssl_cert_file: at('cert'), ssl_key_file: at('key') }),
    ...settings,
  };
  const urlAt = (address, user = 'writ', database = 'shop') =>
    `postgres://${user}:${encodeURIComponent(PASSWORD)}@${address}/${database}`;
  const address = `127.0.0.1:${port}`;
  const query = async (text, values, url = urlAt(address)) => {
    const client = new pg.Client(url).on('error', () => {});
    await client.connect();
    return (await client.query(text, values).finally(() => client.end())).rows;
  };
  const asAdmin = (text, values) => query(text, values, urlAt(address, 'admin', 'postgres'));

  let server;
  const start = async () => {
    const flags = Object.entries(all).flatMap(([name, value]) => ['-c', `${name}=${value}`]);
    server = startServer([...program('postgres'), '-D', at('data'), ...flags], at('log'));
    await eventually('PostgreSQL', () => asAdmin('SELECT 1').catch(() => false));
  };
  await start();
  await asAdmin(`CREATE ROLE writ LOGIN PASSWORD '${PASSWORD}'`);
  await asAdmin('CREATE DATABASE shop OWNER writ');
  await query('CREATE TABLE payments (id serial PRIMARY KEY, ref text NOT NULL)');
  return {
    port,
    address,
    urlAt,
    query,
    asAdmin,
    start,
    dataFolder: at('data'),
    url: urlAt(address),
    paymentsOf: async (ref) => (await query('SELECT 1 FROM payments WHERE ref = $1', [ref])).length,
    /** As in a power cut: what is not in its log is lost. */
    crash: () => server.stop('SIGQUIT'),
    async stop() {
      await server.stop('SIGQUIT');
      rmSync(folder, { recursive: true, force: true });
    },
  };
}

/**
 * Stands between a client and the server. At each COMMIT it asks `onCommit`, with all that the connection
 * has sent: 'request' loses the COMMIT, and 'answer' loses only its answer.
 */
export async function startCommitCutter(port) {
  const cutter = { onCommit: () => undefined };
  const server = createServer((client) => {
    const onward = connect(port, '127.0.0.1')
      .on('error', () => {})
      .on('close', () => client.destroy());
    let sent = '';
    let losing;
    client.on('close', () => onward.end());
    client.on('data', async (chunk) => {
      sent += chunk.toString('latin1');
      if (chunk.includes('COMMIT\0')) losing = await cutter.onCommit(sent);
      if (losing === 'request') onward.destroy();
      else onward.write(chunk);
    });
    onward.on('data', (chunk) => {
      if (!losing) client.write(chunk);
      // Cut after the answer to the BEGIN that follows COMMIT. A cut between the two stalls PgBouncer 1.18's session pool.
      else if (chunk.includes('Z\0\0\0\x05T')) onward.destroy();
    });
  });
  return Object.assign(cutter, await onLoopback(server));
}

export const sqlAction = (target, query, more = {}) => ({
  actionType: 'sql',
  actionPayload: { target, query, ...more },
});

/** A row whose `ref` is its operationId, verified by reading it back. */
export const payment = (target, operationId) => ({
  operationId,
  ...sqlAction(target, 'INSERT INTO payments (ref) VALUES ($1) RETURNING id', {
    params: [operationId],
    write: true,
  }),
  expectedEvidence: [
    {
      probe: sqlAction(target, 'SELECT ref FROM payments WHERE id = $1', { params: ['{{$.rows[0].id}}'] }),
      expect: { '$.rows[0].ref': '{{operationId}}' },
    },
  ],
});
