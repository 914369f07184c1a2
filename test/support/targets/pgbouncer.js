import { rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import pg from 'pg';
import { reservePort } from '../ports.js';
import { eventually, findServer, isRoot, startServer, temporaryFolder } from '../processes.js';
import { PASSWORD, postgresObstacle } from './postgres.js';

const findProgram = () => findServer('pgbouncer', 'pgbouncer');

export const pgBouncerObstacle = () =>
  postgresObstacle() ?? (findProgram() ? undefined : 'needs PgBouncer: put `pgbouncer` on PATH');

/**
 * A real PgBouncer in front of a server from `startPostgres`, with its defaults but for `settings`.
 * `databases` adds names for `shop` with options of their own, as in `{ single: 'pool_size=1' }`.
 */
export async function startPgBouncer(db, { mode = 'transaction', settings = {}, databases = {} } = {}) {
  const [folder, port] = [temporaryFolder('pgbouncer'), await reservePort()];
  const at = (name) => join(folder, name);
  const server = `host=127.0.0.1 port=${db.port}`;
  const all = {
    listen_addr: '127.0.0.1',
    listen_port: port,
    unix_socket_dir: '',
    auth_type: 'scram-sha-256',
    auth_file: at('users'),
    admin_users: 'admin',
    pool_mode: mode,
    ...settings,
  };
  const lines = [
    '[databases]',
    `* = ${server}`,
    ...Object.entries(databases).map(([name, options]) => `${name} = ${server} dbname=shop ${options}`),
    '[pgbouncer]',
    ...Object.entries(all).map(([name, value]) => `${name} = ${value}`),
  ];
  writeFileSync(at('users'), `"writ" "${PASSWORD}"\n"admin" "${PASSWORD}"\n`);
  writeFileSync(at('pgbouncer.ini'), `${lines.join('\n')}\n`);
  // PgBouncer will not run as root, so root is shown to it as another user.
  const asUser = isRoot ? ['unshare', '--map-user=65534', '--map-group=65534'] : [];
  const running = startServer([...asUser, findProgram(), at('pgbouncer.ini')], at('log'));

  const address = `127.0.0.1:${port}`;
  const urlOf = (database = 'shop', user = 'writ') => db.urlAt(address, user, database);
  const query = async (text, url = urlOf()) => {
    const client = new pg.Client(url).on('error', () => {});
    await client.connect();
    return (await client.query(text).finally(() => client.end())).rows;
  };
  /** Runs a command of PgBouncer's own console, such as SHOW POOLS. */
  const command = (text) => query(text, urlOf('pgbouncer', 'admin'));
  await eventually('PgBouncer', () => command('SHOW VERSION').catch(() => false));
  return {
    port,
    address,
    url: urlOf(),
    urlOf,
    query,
    command,
    async stop() {
      await running.stop('SIGKILL');
      rmSync(folder, { recursive: true, force: true });
    },
  };
}
