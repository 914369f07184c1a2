import { once } from 'node:events';
import type { Socket } from 'node:net';
import pg from 'pg';
import type { MeteredConnection } from '../../../egress/egress-client.js';
import { messageOf, WritError } from '../../../shared/errors.js';
import { hostOf } from '../../../shared/network/rule.js';
import { TransientError } from '../../common/remote/send-attempt.js';
import { addressOf, type SqlContext } from '../driver.js';
import { isLoopback, meter } from '../socket.js';

const CANCEL_REQUEST_CODE = 80_877_102;
const CANCEL_WITHIN_MS = 5000;

/** Disables pg's type parsers, so that every value arrives as the server's text. */
const asText = { getTypeParser: () => (text: string) => text } as pg.CustomTypesConfig;

export interface Connection {
  client: pg.Client;
  socket: Socket;
  /** Runs one of Writ's own queries, and returns its first row. */
  queryRow(text: string, ...values: string[]): Promise<Record<string, string | null>>;
  /** Ends the transaction. The connection must not be used afterwards. */
  finish(command: 'COMMIT' | 'ROLLBACK'): Promise<void>;
  /** The backend process id reported at login. A connection pooler reports a fake id. */
  loginPid: number;
  /** Asks the server, over another connection, to stop the statement that is running. */
  cancel(): Promise<void>;
}

/** Fields of pg's client that its types leave out. */
interface ClientInternals {
  connectionParameters: object;
  processID: number;
  secretKey: number;
}

const internalsOf = (client: pg.Client): ClientInternals => client as unknown as ClientInternals;

/** Logs in through the egress client. Losing the connection rejects every pending query. */
export async function withConnection<T>(
  context: SqlContext,
  signal: AbortSignal,
  work: (connection: Connection) => Promise<T>,
): Promise<T> {
  const { target } = context.destination;
  const { place, login, wantsTls } = parseAddress(
    await context.egressClient.reveal(addressOf(target)),
    context,
  );
  const dial = <Result>(
    until: AbortSignal,
    use: (metered: MeteredConnection) => Promise<Result>,
  ): Promise<Result> => context.egressClient.connect(place, target, until, use);
  return dial(signal, async (metered) => {
    const { socket } = metered;
    const isSecure = wantsTls ?? !isLoopback(socket);
    const client = new pg.Client({
      ...login,
      host: hostOf(place),
      application_name: 'writ',
      types: asText,
      pipeline: true,
      ssl: isSecure && { secureContext: context.egressClient.trustFor(target), rejectUnauthorized: true },
      // Replace `connect` with a stub. pg calls it, but this socket is already connected to an address that
      // was checked.
      stream: () => Object.assign(socket, { connect: () => process.nextTick(() => socket.emit('connect')) }),
    });
    // Reset `options`, because pg fills an empty value from PGOPTIONS, and PgBouncer refuses a login that has
    // options.
    Object.assign(internalsOf(client).connectionParameters, { options: login.options });
    client.on('error', () => {});
    const hangUp = (): void => void socket.destroy();
    signal.addEventListener('abort', hangUp);
    try {
      signal.throwIfAborted();
      await client.connect().finally(() => signal.removeEventListener('abort', hangUp));
      client.connection.on('dataRow', meter(client.connection.stream, metered));
      const result = await work({
        client,
        socket,
        queryRow: async (text, ...values) => (await client.query(text, values)).rows[0] ?? {},
        finish: async (command) => void (await sendLast(client, () => client.query(command))),
        loginPid: internalsOf(client).processID,
        cancel: () =>
          dial(AbortSignal.timeout(CANCEL_WITHIN_MS), (second) => sendCancel(client, second.socket)),
      });
      void client.end();
      return result;
    } catch (error) {
      // pg gives these errors no code or class, so only their text tells them apart.
      throw /^Connection terminated|not queryable/.test(messageOf(error))
        ? new TransientError(messageOf(error))
        : error;
    }
  });
}

/**
 * Sends the session's last statement, and begins an empty transaction in the same packet. PgBouncer closes a server
 * session whose client disconnects inside a transaction. Otherwise its next client would inherit what the
 * statements left there: settings, a role, temporary tables, advisory locks.
 */
export async function sendLast<T>(client: pg.Client, send: () => Promise<T>): Promise<T> {
  const { stream } = client.connection;
  stream.cork();
  const answers = Promise.allSettled([send(), client.query('BEGIN')]);
  stream.uncork();
  const [ended] = await answers;
  if (ended.status === 'rejected') throw ended.reason;
  return ended.value;
}

/** Sets every login field explicitly, because pg fills missing fields from the worker's PG* variables. */
function parseAddress(
  text: string,
  { known, destination }: SqlContext,
): { place: URL; login: pg.ClientConfig; wantsTls?: boolean } {
  try {
    const url = new URL(text);
    const setting = (name: string, inUrl = ''): string =>
      url.searchParams.get(name) ?? decodeURIComponent(inUrl);
    const user = setting('user', url.username);
    const password = setting('password', url.password);
    known.add(password);
    if (!/^postgres(ql)?:$/.test(url.protocol) || !user) throw new Error();
    const mode = setting('sslmode');
    return {
      place: new URL(`https://${url.hostname}:${url.port || 5432}`),
      login: {
        user,
        password: () => password,
        database: setting('dbname', url.pathname.slice(1)) || user,
        options: setting('options'),
      },
      wantsTls: ['', 'allow', 'prefer'].includes(mode) ? undefined : mode !== 'disable',
    };
  } catch {
    // The parser's own message would quote the password.
    throw new WritError(
      'invalid_config',
      `The address of ${destination.name} is not of the form postgres://user:password@host:port/database. Set it again, with any "/", "?", "#" or "%" in the password percent-encoded.`,
    );
  }
}

async function sendCancel(client: pg.Client, socket: Socket): Promise<void> {
  const { processID, secretKey } = internalsOf(client);
  const request = Buffer.alloc(16);
  for (const [at, value] of [request.length, CANCEL_REQUEST_CODE, processID, secretKey].entries())
    request.writeInt32BE(value, 4 * at);
  socket.resume().write(request);
  await once(socket, 'close', { signal: AbortSignal.timeout(CANCEL_WITHIN_MS) });
}
