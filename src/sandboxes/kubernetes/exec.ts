import { addAbortSignal, Duplex, type Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import type { V1Status } from '@kubernetes/client-node';
import { type ClientOptions, WebSocket } from 'ws';
import { oneLine } from '../../shared/text.js';
import { ANSWER_WITHIN_MS, type KubernetesApi, refusalOf } from './api.js';

/** The first version in which standard input can be closed. Kubernetes has had it since 1.30. */
const PROTOCOL = 'v5.channel.k8s.io';
/** Each message begins with one of these bytes. */
const CHANNEL = { stdin: 0, stdout: 1, stderr: 2, status: 3, close: 255 };
const KEPT_CHARACTERS = 2000;

export interface ExecTarget {
  pod: string;
  container: string;
}

/** Runs a command in a container, and returns its standard input and output. The stream fails if the command does. */
export async function openExec(
  api: KubernetesApi,
  { pod, container }: ExecTarget,
  command: string[],
): Promise<Duplex> {
  const query = new URLSearchParams({ container, stdin: 'true', stdout: 'true', stderr: 'true' });
  for (const word of command) query.append('command', word);
  const socket = new WebSocket(`${api.server}${api.pods}/${pod}/exec?${query}`, PROTOCOL, {
    ...((await api.credentials()) as ClientOptions),
    handshakeTimeout: ANSWER_WITHIN_MS,
    perMessageDeflate: false,
  });
  return new Promise((resolve, reject) => {
    socket.on('error', reject);
    socket.once('open', () => resolve(streamOf(socket)));
    socket.once('unexpected-response', (_, response) => {
      void refusalOf(response)
        .then(reject, reject)
        .finally(() => socket.terminate());
    });
  });
}

/** Runs a shell script in a container, and returns its output. */
export async function runScript(
  api: KubernetesApi,
  target: ExecTarget,
  script: string,
  { stdin, signal }: { stdin?: Readable; signal?: AbortSignal } = {},
): Promise<string> {
  const stream = await openExec(api, target, ['/bin/sh', '-ec', script]);
  if (signal) addAbortSignal(signal, stream);
  const [output] = await Promise.all([text(stream), pipeline(stdin ?? [], stream)]);
  return output;
}

function streamOf(socket: WebSocket): Duplex {
  let errorText = '';
  let statusText = '';
  const stream = new Duplex({
    read: () => socket.resume(),
    writev(chunks, done) {
      socket.send(Buffer.concat([Buffer.of(CHANNEL.stdin), ...chunks.map(({ chunk }) => chunk)]), done);
    },
    // A command that has ended needs no end of input, so a failure to send one is ignored.
    final: (done) => socket.send(Buffer.of(CHANNEL.close, CHANNEL.stdin), () => done()),
    destroy(error, done) {
      socket.terminate();
      done(error);
    },
  });
  socket.on('message', (message: Buffer) => {
    const data = message.subarray(1);
    if (message[0] === CHANNEL.stdout && data.length > 0 && !stream.push(data)) socket.pause();
    if (message[0] === CHANNEL.stderr) errorText = (errorText + data).slice(0, KEPT_CHARACTERS);
    if (message[0] === CHANNEL.status) statusText = (statusText + data).slice(0, KEPT_CHARACTERS);
  });
  socket.once('close', () => {
    const { status, message = 'the connection to the pod was cut' } = parseStatus(statusText);
    if (status === 'Success') stream.push(null);
    else stream.destroy(new Error(oneLine(errorText || message, 600)));
  });
  terminateWhenSilent(socket);
  return stream;
}

function parseStatus(statusText: string): V1Status {
  try {
    return JSON.parse(statusText);
  } catch {
    return {};
  }
}

/** Pings the API server, which keeps load balancers from closing the connection, and finds one that has died. */
function terminateWhenSilent(socket: WebSocket): void {
  let silentChecks = 0;
  const heard = (): void => {
    silentChecks = 0;
  };
  socket.on('pong', heard).on('message', heard);
  const timer = setInterval(() => {
    if (!socket.isPaused && silentChecks++ >= 2) socket.terminate();
    else socket.ping();
  }, ANSWER_WITHIN_MS).unref();
  socket.once('close', () => clearInterval(timer));
}
