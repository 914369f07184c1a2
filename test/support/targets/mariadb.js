import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { dirname, join } from 'node:path';
import mysql from 'mysql2/promise';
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
import { PASSWORD, sqlAction } from './postgres.js';

/** The path of MySQL's `mysqld`, to run the same tests on it in place of MariaDB. */
const { WRIT_TEST_MYSQLD } = process.env;
export const isMariadb = !WRIT_TEST_MYSQLD;

export const mariadbObstacle = () => (isMariadb ? serverObstacle('mariadb', 'mariadbd') : undefined);

/** MariaDB's folder of messages and system tables, whether the server is installed or only unpacked. */
const shareOf = (program) =>
  ['usr/share/mariadb', 'usr/share/mysql', 'share/mariadb', 'share/mysql']
    .map((path) => join(dirname(program), '..', path))
    .find((path) => existsSync(join(path, 'english')));

/** A real server with a password. `writ` is an ordinary account with every right on the database `shop`. */
export async function startMariadb({ tls } = {}) {
  const [folder, port] = [temporaryFolder('mariadb'), await reservePort()];
  const at = (name) => join(folder, name);
  const program = WRIT_TEST_MYSQLD ?? findServer('mariadb', 'mariadbd');
  const share = isMariadb && shareOf(program);
  const command = [
    ...[
      program,
      '--no-defaults',
      `--datadir=${at('data')}`,
      `--tmpdir=${folder}`,
      '--innodb-buffer-pool-size=32M',
    ],
    ...(isMariadb ? [`--lc-messages-dir=${share}`, '--innodb-log-file-size=8M'] : ['--loose-mysqlx=OFF']),
    ...(isRoot ? ['--user=root'] : []),
  ];
  mkdirSync(at('data'));
  if (isMariadb) {
    const tables = readdirSync(share).find((name) => name.endsWith('_system_tables.sql'));
    const input = `CREATE DATABASE mysql;\nUSE mysql;\n${readFileSync(join(share, tables))}`;
    await mustRun([...command, '--bootstrap'], { input });
  } else await mustRun([...command, '--initialize-insecure']);
  writeFileSync(
    at('init.sql'),
    `CREATE USER IF NOT EXISTS admin IDENTIFIED BY '${PASSWORD}', writ IDENTIFIED BY '${PASSWORD}';
    GRANT ALL ON *.* TO admin WITH GRANT OPTION;
    GRANT ALL ON shop.* TO writ;
    CREATE DATABASE IF NOT EXISTS shop CHARACTER SET utf8mb4;
    CREATE TABLE IF NOT EXISTS shop.payments (id INT AUTO_INCREMENT PRIMARY KEY, ref VARCHAR(100) NOT NULL, KEY (ref));
    CREATE TABLE IF NOT EXISTS shop.writ_commits (id CHAR(36) PRIMARY KEY, at TIMESTAMP DEFAULT CURRENT_TIMESTAMP);\n`,
  );
  for (const name of tls ? ['cert', 'key'] : []) writeFileSync(at(name), tls[name], { mode: 0o600 });

  const address = `127.0.0.1:${port}`;
  const urlAt = (place, user = 'writ', database = 'shop') =>
    `mysql://${user}:${encodeURIComponent(PASSWORD)}@${place}/${database}`;
  const open = () =>
    mysql.createConnection({
      uri: urlAt(address, 'admin'),
      multipleStatements: true,
      allowPublicKeyRetrieval: true,
    });
  const query = async (text, values) => {
    const client = await open();
    return (await client.query(text, values).finally(() => client.end()))[0];
  };

  let server;
  const start = async (...more) => {
    const flags = [
      ...['--bind-address=127.0.0.1', `--port=${port}`, `--socket=${at('socket')}`, '--skip-name-resolve'],
      ...[`--init-file=${at('init.sql')}`, '--default-time-zone=+00:00', '--max-allowed-packet=128M'],
      ...['--local-infile=1', `--secure-file-priv=${folder}`, '--max-connections=300'],
      // With these on, MySQL refuses the writes to MyISAM tables that some tests make.
      ...(isMariadb ? [] : ['--gtid-mode=OFF', '--enforce-gtid-consistency=OFF']),
      ...(tls ? [`--ssl-cert=${at('cert')}`, `--ssl-key=${at('key')}`] : []),
    ];
    server = startServer([...command, ...flags, ...more], at('log'));
    await eventually('MariaDB', () => query('SELECT 1').catch(() => false));
  };
  await start();
  return {
    port,
    address,
    folder,
    urlAt,
    open,
    query,
    start,
    url: urlAt(address),
    paymentsOf: async (ref) => (await query('SELECT 1 FROM payments WHERE ref = ?', [ref])).length,
    crash: () => server.stop('SIGKILL'),
    async stop() {
      await server.stop('SIGKILL');
      rmSync(folder, { recursive: true, force: true });
    },
  };
}

/**
 * Stands between a client and the server. It calls `onSend` with each chunk, and with all that the connection has
 * sent. 'request' loses the chunk, 'answer' loses only its answer, and `{ until }` holds the chunk back while the client
 * is cut off.
 */
export async function startCutter(port) {
  const cutter = { onSend: () => undefined };
  const server = createServer((client) => {
    const onward = connect(port, '127.0.0.1')
      .on('error', () => {})
      .on('close', () => client.destroy());
    let sent = '';
    let losing;
    client.on('close', () => losing?.until ?? onward.end());
    client.on('data', async (chunk) => {
      sent += chunk.toString('latin1');
      losing = await cutter.onSend(chunk.toString('latin1'), sent);
      if (losing?.until) {
        client.destroy();
        await losing.until;
      }
      if (losing === 'request') onward.destroy();
      else onward.write(chunk);
    });
    onward.on('data', (chunk) => (losing ? onward.destroy() : client.write(chunk)));
  });
  return Object.assign(cutter, await onLoopback(server));
}

/** A row whose `ref` is its operationId, verified by reading it back. */
export const mysqlPayment = (target, operationId) => ({
  operationId,
  ...sqlAction(target, 'INSERT INTO payments (ref) VALUES (?)', { params: [operationId], write: true }),
  expectedEvidence: [
    {
      probe: sqlAction(target, 'SELECT ref FROM payments WHERE id = ?', { params: ['{{$.insertId}}'] }),
      expect: { '$.rows[0].ref': '{{operationId}}' },
    },
  ],
});
