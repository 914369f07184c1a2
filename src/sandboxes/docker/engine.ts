import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Duplex, pipeline, Writable } from 'node:stream';
import Docker from 'dockerode';
import type { EngineAddress } from '../../config/docker-engine.js';
import { MiB } from '../../shared/limits.js';
import { oneLine } from '../../shared/text.js';

/** The API version that Writ is written against. The nearest one is used if the engine does not support it. */
const PREFERRED_API = '1.44';
const FRAME_HEADER_BYTES = 8;
const KEPT_CHARACTERS = 4000;

/** Creates an engine client. Every option is set, because dockerode fills missing ones from the environment. */
export function connect({ host, certPath, apiVersion }: EngineAddress, timeoutMs?: number): Docker {
  const url = new URL(host);
  const isSocket = url.protocol === 'unix:';
  const tlsFolder = isSocket ? undefined : certPath;
  const [ca, cert, key] = ['ca', 'cert', 'key'].map((name) => {
    const file = tlsFolder && join(tlsFolder, `${name}.pem`);
    return file && existsSync(file) ? readFileSync(file) : undefined;
  });
  if (tlsFolder && !ca && !cert) throw new Error(`${tlsFolder} has neither ca.pem nor cert.pem`);
  return new Docker({
    socketPath: isSocket ? host.slice('unix://'.length) : undefined,
    host: isSocket ? undefined : url.hostname,
    port: isSocket ? undefined : url.port,
    protocol: tlsFolder ? 'https' : 'http',
    ca,
    cert,
    key,
    timeout: timeoutMs,
    version: apiVersion && `v${apiVersion}`,
  });
}

/** Picks the engine's supported API version that is nearest to the preferred one. dockerode does not negotiate. */
export function chooseApiVersion({ ApiVersion, MinAPIVersion }: Docker.DockerVersion): string {
  const versions = [MinAPIVersion, PREFERRED_API, ApiVersion];
  return versions.sort((a, b) => a.localeCompare(b, 'en', { numeric: true }))[1] ?? ApiVersion;
}

/** Returns a `catch` handler that turns errors with these HTTP statuses into undefined. */
export function tolerate(...statuses: number[]): (error: { statusCode?: number }) => undefined {
  return (error) => {
    if (!statuses.includes(error.statusCode ?? 0)) throw error;
    return undefined;
  };
}

/**
 * Splits Docker's multiplexed output into stdout and stderr. dockerode's `demuxStream` is not used, because
 * it ignores backpressure.
 */
export function demultiplex(
  write: (stream: 'stdout' | 'stderr', bytes: Buffer) => Promise<void> | void,
): Writable {
  let header: Buffer = Buffer.alloc(0);
  let stream: 'stdout' | 'stderr' = 'stdout';
  let remaining = 0;
  const consume = async (chunk: Buffer): Promise<void> => {
    for (let rest = chunk; rest.length > 0; ) {
      const part = rest.subarray(0, remaining || FRAME_HEADER_BYTES - header.length);
      rest = rest.subarray(part.length);
      if (remaining > 0) {
        remaining -= part.length;
        await write(stream, part);
        continue;
      }
      header = Buffer.concat([header, part]);
      if (header.length < FRAME_HEADER_BYTES) return;
      stream = header[0] === 1 ? 'stdout' : 'stderr';
      remaining = header.readUInt32BE(4);
      header = Buffer.alloc(0);
    }
  };
  return new Writable({ write: (chunk, _, done) => void consume(chunk).then(() => done(), done) });
}

/**
 * Attaches with an empty request body. dockerode's own `attach` sends its options as a body, or an empty chunked
 * one. An engine that takes over the connection without reading the body passes those bytes to the container's stdin.
 */
export function attach({ modem, id }: Docker.Container, { stdin }: { stdin: boolean }): Promise<Duplex> {
  const request = {
    method: 'POST',
    path: `/containers/${id}/attach?`,
    options: { stream: true, stdin, stdout: true, stderr: true },
    headers: { 'Content-Type': 'text/plain' },
    file: Buffer.alloc(0),
    hijack: true,
    isStream: true,
    statusCodes: { 404: 'no such container', 500: 'server error' },
  };
  return new Promise((resolve, reject) =>
    modem.dial(request, (error: Error | null, socket: Duplex) => (error ? reject(error) : resolve(socket))),
  );
}

/** The stdin and stdout of an attached container, as one stream. When the container ends, the stream fails with its stderr. */
export function stdioOf(socket: Duplex): Duplex {
  let errorText = '';
  let wantsMore: (() => void) | undefined;
  const stdio = new Duplex({
    highWaterMark: MiB,
    read: () => wantsMore?.(),
    writev(chunks, done) {
      socket.cork();
      for (const [at, { chunk }] of chunks.entries())
        socket.write(chunk, at === chunks.length - 1 ? done : undefined);
      socket.uncork();
    },
    destroy(error, done) {
      socket.destroy();
      done(error);
    },
  });
  const frames = demultiplex((stream, bytes) => {
    if (stream === 'stderr') errorText = (errorText + bytes).slice(0, KEPT_CHARACTERS);
    else if (!stdio.push(bytes))
      return new Promise((resolve) => {
        wantsMore = resolve;
      });
  });
  pipeline(socket, frames, (error) =>
    stdio.destroy(new Error(oneLine(errorText, 600) || (error?.message ?? 'the container ended'))),
  );
  return stdio;
}
