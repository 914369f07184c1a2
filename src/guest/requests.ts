import { readFileSync } from 'node:fs';
import { pipeline } from 'node:stream/promises';
import type { NetworkRequest } from './network/messages.js';
import { Network } from './network/network.js';
import { linkTrustStores } from './network/trust-stores.js';
import { cgroupMarks, rlimitMarks } from './processes/marks.js';
import { ProcessTable } from './processes/process-table.js';
import { runTool } from './processes/tool.js';
import { Trees } from './processes/trees.js';
import {
  type AgentSettings,
  type Hello,
  PROTOCOL_VERSION,
  type Request,
  RUNTIME_FOLDER,
} from './protocol/messages.js';
import type { Session } from './protocol/session.js';
import type { AgentStream } from './protocol/stream.js';
import { libc } from './system/libc.js';
import { asOwnerOf } from './system/privileges.js';
import { reseed, setClock } from './system/vm.js';

type RequestOf<Type> = Extract<Request, { type: Type }>;
/** Returns the reply. The stream is then ended. */
type Call<Type> = (request: RequestOf<Type>, stream: AgentStream) => unknown;
/** Takes over the stream. */
type Streamed<Type> = (request: RequestOf<Type>, stream: AgentStream) => unknown;
type StreamedType = 'read' | 'write';
const NETWORK_TYPES: NetworkRequest['type'][] = [
  'dial',
  'listen',
  'join',
  'setEndpoints',
  'holds',
  'isConnected',
  'connect',
];

/** Returns the function that serves each stream that a worker opens. The worker is trusted. */
export function requestServer(settings: AgentSettings): (stream: AgentStream, session: Session) => void {
  const trees = new Trees(settings.isVm ? cgroupMarks : rlimitMarks);
  const table = new ProcessTable(settings, trees);
  const network = new Network(
    {
      pidsOf: (namePrefix) => table.pidsOf(namePrefix),
      // In a VM a workload may have any user id, and the agent's root can look into them all.
      asWorkload: (pid, read) => (settings.isVm ? read() : asOwnerOf(settings.uid, pid, read)),
    },
    libc.poll,
  );
  network.serveQueries();
  linkTrustStores(RUNTIME_FOLDER);
  const hello: Hello = {
    version: PROTOCOL_VERSION,
    bootId: readFileSync('/proc/sys/kernel/random/uuid', 'latin1').trim(),
  };

  const calls: { [Type in Exclude<Request['type'], StreamedType>]: Call<Type> } = {
    hello: () => hello,
    restored({ key, entropy, timeMs }) {
      settings.key = key ?? settings.key;
      reseed(Buffer.from(entropy, 'hex'));
      setClock(timeMs);
    },
    start: (request, stream) => table.start(request, stream),
    tool: (request, stream) => runTool(trees, settings, request, stream),
    has: ({ name }) => table.has(name),
    waitForProgram: async ({ name }) => (await table.getOnceStarted(name)).programExit,
    wait: async ({ name }) => (await table.getOnceStarted(name)).ended,
    commands: ({ name }) => table.get(name).commands(),
    signal: ({ name, signal }) => table.get(name).signal(signal),
    resize: ({ name, size }) => table.get(name).resize(size),
    kill: ({ name }) => table.get(name).kill(),
    forget: ({ name }) => table.forget(name),
  };
  const streamed: { [Type in StreamedType]: Streamed<Type> } = {
    async read({ name, stream: output, offset }, stream) {
      const closed = new AbortController();
      stream.resume().once('close', () => closed.abort());
      const spool = (await table.getOnceStarted(name)).output[output];
      return pipeline(spool.read(offset, closed.signal), stream);
    },
    write: ({ name }, stream) => table.get(name).takeInput(stream),
  };

  const serve = async (stream: AgentStream, session: Session): Promise<void> => {
    const request = stream.request as Request;
    if (NETWORK_TYPES.some((type: string) => type === request.type))
      return network.serve(stream.request as NetworkRequest, stream, session);
    if (Object.hasOwn(streamed, request.type)) {
      await (streamed[request.type as StreamedType] as Streamed<unknown>)(request as never, stream);
      return;
    }
    const call = calls[request.type as keyof typeof calls] as Call<unknown> | undefined;
    if (!call)
      throw new Error(
        `This sandbox's agent is too old for "${request.type}". Pause and resume the environment`,
      );
    stream.answer(await call(request as never, stream));
    stream.end().resume();
  };
  return (stream, session) => void serve(stream, session).catch((error) => stream.destroy(error));
}
