import { existsSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { Client } from '@temporalio/client';
import type { DataConverter } from '@temporalio/common';
import { DefaultLogger, NativeConnection, type NativeConnectionOptions, Runtime } from '@temporalio/worker';
import type { Logger } from 'pino';
import type { Config } from '../config/config.js';
import { messageOf, WritError } from '../shared/errors.js';
import { DEFAULT_NAMESPACE } from '../shared/temporal-names.js';
import { HistoryCodec, historyKeyIn } from '../stores/history-codec.js';

const TRY_AGAIN_MS = 100;

export interface Temporal {
  connection: NativeConnection;
  client: Client;
  namespace: string;
  dataConverter: DataConverter;
  /**
   * Whether the server is the operator's own, set by `temporal.address`. False for the development server
   * that `writ up` starts.
   */
  isExternal: boolean;
}

export function tlsOf({ tls }: Config['temporal']): NativeConnectionOptions['tls'] {
  if (typeof tls !== 'object') return tls;
  const { ca, cert, key, serverName } = tls;
  return {
    serverRootCACertificate: ca ? Buffer.from(ca) : undefined,
    clientCertPair: cert && key ? { crt: Buffer.from(cert), key: Buffer.from(key) } : undefined,
    serverNameOverride: serverName,
  };
}

/**
 * The converter that encrypts workflow histories. If encryption is off but its key file remains, the
 * converter only decrypts, so that earlier histories can still be read.
 */
function converterOf({ encrypt, keyFile }: Config['temporal']): DataConverter {
  if (!encrypt && !existsSync(keyFile)) return {};
  return {
    payloadCodecs: [new HistoryCodec(historyKeyIn(keyFile), encrypt)],
    failureConverterPath: encrypt
      ? fileURLToPath(new URL('./failure-converter.cjs', import.meta.url))
      : undefined,
  };
}

/** Connects to Temporal. This waits for the server and its namespace, which may still be starting. */
export async function connectTemporal(
  address: string,
  settings: Config['temporal'],
  withinMs: number,
  log: Logger,
): Promise<Temporal> {
  Runtime.install({
    shutdownSignals: [],
    // Forward the native core's logs to the logger. Otherwise the core prints plain text among the JSON
    // lines.
    telemetryOptions: { logging: { forward: {} } },
    logger: new DefaultLogger('WARN', ({ level, message, meta: { error, taskToken, ...meta } = {} }) =>
      log[level === 'ERROR' ? 'error' : 'warn']({ ...meta, err: error }, message),
    ),
  });
  const { apiKey, namespace = DEFAULT_NAMESPACE } = settings;
  const dataConverter = converterOf(settings);
  let connection: NativeConnection | undefined;
  for (const deadline = Date.now() + withinMs; ; await sleep(TRY_AGAIN_MS)) {
    try {
      // Client and worker share the connection, which allows eager workflow starts.
      connection ??= await NativeConnection.connect({
        address,
        tls: tlsOf(settings),
        apiKey,
        metadata: { 'temporal-namespace': namespace },
      });
      const client = new Client({ connection, namespace, dataConverter });
      await client.workflowService.describeNamespace({ namespace });
      return { connection, client, namespace, dataConverter, isExternal: settings.address !== undefined };
    } catch (cause) {
      if (Date.now() < deadline) continue;
      throw new WritError(
        'engine_unavailable',
        `Temporal at ${address} does not serve the namespace ${namespace} (${messageOf(cause)}). Check temporal.address, namespace, tls and apiKey.`,
      );
    }
  }
}
