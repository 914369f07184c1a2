import { randomUUID } from 'node:crypto';
import { rm } from 'node:fs/promises';
import { duplexPair } from 'node:stream';
import { setImmediate as tick } from 'node:timers/promises';
import { PROTOCOL_VERSION, SETTINGS_VARIABLE } from '../../../dist/guest/protocol/messages.js';
import { Sessions } from '../../../dist/guest/sessions.js';
import { AgentDriver } from '../../../dist/sandboxes/agent/driver.js';
import { SandboxProvider } from '../../../dist/sandboxes/provider.js';

export const OUTPUT_MB = 1;
export const exited = (exitCode) => ({ kind: 'exited', exitCode, usage: { wallMs: 1, cpuMs: 1 } });

export const reply = (value) => (stream) => {
  stream.answer(value);
  stream.end().resume();
};

/** One run of an agent whose processes print "hello" and exit, except for the requests that `lies` has a handler for. */
class FakeAgent {
  bootId = randomUUID();
  /** The streams that the worker has open. */
  streams = new Set();
  #names = new Set();
  #sockets = [];

  constructor(key, lies, requests) {
    this.sessions = new Sessions({ key }, (stream, session) => {
      const { type, name } = stream.request;
      requests.push(stream.request);
      if (type === 'start') this.#names.add(name);
      this.streams.add(stream.once('close', () => this.streams.delete(stream)));
      const honestly = () => this.#serve(stream);
      if (lies[type]) lies[type](stream, { session, socket: this.#sockets.at(-1), honestly });
      else honestly();
    });
  }

  /** Returns the worker's end of a new byte stream. Like a socket, it delivers on a later turn of the event loop. */
  attach() {
    const [[ofWorker, toWorker], [ofAgent, toAgent]] = [duplexPair(), duplexPair()];
    const carry = async (from, to) => {
      for await (const chunk of from.iterator({ destroyOnReturn: false })) {
        await tick();
        to.write(chunk);
      }
    };
    const ends = [ofWorker, toWorker, ofAgent, toAgent];
    const cut = () => ends.map((end) => end.destroy());
    for (const end of ends) end.on('error', cut).once('close', cut);
    carry(toWorker, toAgent).catch(cut);
    carry(toAgent, toWorker).catch(cut);
    this.#sockets.push(ofAgent);
    this.sessions.serve(ofAgent, ofAgent);
    return ofWorker;
  }

  disconnect() {
    for (const socket of this.#sockets.splice(0)) socket.destroy();
  }

  #serve(stream) {
    const { type, name, offset } = stream.request;
    if (type === 'read') return stream.resume().end('hello'.slice(offset));
    if (type === 'start') return stream.resume().once('end', () => reply()(stream));
    if (type === 'tool') stream.write('hello');
    const replies = {
      hello: { version: PROTOCOL_VERSION, bootId: this.bootId },
      has: this.#names.has(name),
      write: 0,
      wait: exited(0),
      commands: ['sleep 1'],
      tool: { exitCode: 0, errorText: '' },
    };
    reply(replies[type])(stream);
  }
}

/** A sandbox whose first agent tells `lies`. Once a worker has stopped that agent, an honest one takes its place. */
export class FakeGuest {
  /** All that its agents were asked. */
  requests = [];
  stops = 0;

  constructor(folder, lies = {}, answerWithinMs = 60_000) {
    Object.assign(this, { folder, lies, answerWithinMs });
  }

  /** A new worker's provider, with the real `AgentDriver`. */
  newWorker() {
    const guest = this;
    class Driver extends AgentDriver {
      name = 'fake';
      features = [];
      answerWithinMs = guest.answerWithinMs;

      async createSandbox(id) {
        const values = { cpu: 1, memoryMb: 100, pids: 100, diskMb: 100, outputMb: OUTPUT_MB };
        const limits = Object.fromEntries(Object.entries(values).map(([name, value]) => [name, { value }]));
        guest.key = JSON.parse(this.agentVariables(id, limits)[SETTINGS_VARIABLE]).key;
        guest.agent = new FakeAgent(guest.key, guest.lies, guest.requests);
        return { limits, mounts: [] };
      }

      async openStream() {
        if (guest.isUnreachable) throw new Error('The network is down');
        return guest.agent.attach();
      }

      isSuspended() {
        return guest.isSuspended === true;
      }

      async stopAgent() {
        guest.stops++;
        guest.agent.disconnect();
        guest.agent = new FakeAgent(guest.key, {}, guest.requests);
      }

      async removeSandbox(id) {
        guest.agent.disconnect();
        await rm(this.folderOf(id), { recursive: true, force: true });
      }
    }
    return new SandboxProvider(new Driver(this.folder));
  }

  count(type) {
    return this.requests.filter((request) => request.type === type).length;
  }
}
