import type { Socket } from 'node:net';
import { connect as connectTls, type SecureContext } from 'node:tls';
import mysql from 'mysql2';
import { WritError } from '../../../shared/errors.js';
import { GiB } from '../../../shared/limits.js';
import { hostOf, isAddress } from '../../../shared/network/rule.js';
import { TransientError } from '../../common/remote/send-attempt.js';
import { addressOf, type SqlContext } from '../driver.js';
import { isLoopback, meter } from '../socket.js';

export interface Connection {
  client: mysql.Connection;
  socket: Socket;
  /** The socket, or its TLS wrapper. */
  stream: Socket;
  /** Rejects when the connection is lost. mysql2 does not tell a query that streams its rows. */
  lost: Promise<never>;
  /** Call for each row that arrives, so that only a single oversized row drops the connection. */
  noteRow(): void;
  /** Runs one of Writ's own queries, and returns its rows. */
  query<Row = Record<string, string>>(text: string, ...values: string[]): Promise<Row[]>;
}

/** Fields of mysql2's connection that its types leave out. */
interface ClientInternals extends NodeJS.EventEmitter {
  stream: Socket;
  packetParser: { execute(bytes: Buffer): void };
  startTLS(done: (error?: Error) => void): void;
}

/** Logs in through the egress client. Losing the connection rejects every pending query. */
export async function withConnection<T>(
  context: SqlContext,
  signal: AbortSignal,
  work: (connection: Connection) => Promise<T>,
): Promise<T> {
  const { egressClient, destination } = context;
  const { place, login, wantsTls } = parseAddress(
    await egressClient.reveal(addressOf(destination.target)),
    context,
  );
  return egressClient.connect(place, destination.target, signal, async (metered) => {
    const { socket } = metered;
    const isSecure = wantsTls ?? !isLoopback(socket);
    signal.throwIfAborted();
    const client = mysql.createConnection({
      ...login,
      stream: socket,
      ssl: isSecure ? {} : undefined,
      // MySQL's default login needs the server's key where there is no TLS: on loopback, or by the operator's choice.
      allowPublicKeyRetrieval: !isSecure,
      // Without these the server can ask for no local file, and reads function names as it does by default.
      flags: ['-LOCAL_FILES', '-IGNORE_SPACE'],
      connectAttributes: { program_name: 'writ' },
      connectTimeout: 0,
      maxAllowedPacket: GiB,
      // Do not compile code from column names, which a caller chooses.
      disableEval: true,
      supportBigNumbers: true,
      bigNumberStrings: true,
      dateStrings: true,
      jsonStrings: true,
    });
    const internals = client as unknown as ClientInternals;
    internals.startTLS = (done) =>
      startTls(internals, place, egressClient.trustFor(destination.target), done);
    const lost = new Promise<never>((_, reject) => {
      client.on('error', reject);
      socket.once('close', () =>
        setImmediate(reject, new TransientError('The server closed the connection')),
      );
    });
    const call = <Result>(
      start: (done: (error: Error | null, result?: unknown) => void) => void,
    ): Promise<Result> =>
      Promise.race([
        lost,
        new Promise<Result>((resolve, reject) =>
          start((error, result) => (error ? reject(error) : resolve(result as Result))),
        ),
      ]);
    const hangUp = (): void => void socket.destroy();
    signal.addEventListener('abort', hangUp);
    try {
      await call((done) => client.connect(done)).finally(() => signal.removeEventListener('abort', hangUp));
      const { stream } = internals;
      const result = await work({
        client,
        socket,
        stream,
        lost,
        noteRow: meter(stream, metered),
        query: (text, ...values) =>
          call((done) => (values.length > 0 ? client.execute(text, values, done) : client.query(text, done))),
      });
      // Quit cleanly, because the server logs a warning for each client that does not.
      client.end(() => {});
      return result;
    } catch (error) {
      const { code, message } = error as NodeJS.ErrnoException;
      throw code === 'PROTOCOL_CONNECTION_LOST' || /connection is in closed state/.test(message)
        ? new TransientError('The server closed the connection')
        : error;
    }
  });
}

/**
 * Replaces mysql2's own upgrade, which cannot take Writ's trusted authorities, and does not check a certificate against
 * a host that is an IP address.
 */
function startTls(
  client: ClientInternals,
  place: URL,
  secureContext: SecureContext,
  done: (error?: Error) => void,
): void {
  const host = hostOf(place);
  const socket = client.stream.removeAllListeners('data');
  const servername = isAddress(host) ? undefined : host;
  client.stream = connectTls({ socket, host, servername, secureContext, rejectUnauthorized: true }, done)
    .on('data', (bytes: Buffer) => client.packetParser.execute(bytes))
    .on('error', (error) => client.emit('error', error));
}

function parseAddress(
  text: string,
  { known, destination }: SqlContext,
): { place: URL; login: mysql.ConnectionOptions; wantsTls?: boolean } {
  try {
    const url = new URL(text);
    const [user, password, database] = [url.username, url.password, url.pathname.slice(1)].map(
      decodeURIComponent,
    );
    known.add(String(password));
    if (!/^(mysql|mariadb):$/.test(url.protocol) || !user) throw new Error();
    // Clients spell this setting in many ways, and none that asks for TLS may be ignored.
    const modes = [...url.searchParams].flatMap(([name, value]) =>
      /^(ssl[-_]?mode|ssl|tls|usessl)$/i.test(name) ? value : [],
    );
    const isOff = modes.every((mode) => /^(disabled?|false)$/i.test(mode));
    return {
      place: new URL(`https://${url.hostname}:${url.port || 3306}`),
      login: { user, password, database: database || undefined },
      wantsTls: modes.every((mode) => /^prefer(red)?$/i.test(mode)) ? undefined : !isOff,
    };
  } catch {
    // The parser's own message would quote the password.
    throw new WritError(
      'invalid_config',
      `The address of ${destination.name} is not of the form mysql://user:password@host:port/database. Set it again, with any "/", "?", "#" or "%" in the password percent-encoded.`,
    );
  }
}
