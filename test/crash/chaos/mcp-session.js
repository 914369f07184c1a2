import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';

/** The official MCP client on a stdio server. After a kill, the next call starts a new server and a new client. */
export class McpSession {
  #connection;

  constructor(server) {
    this.server = server;
  }

  async connect() {
    if (this.#connection) return;
    const transport = new StdioClientTransport(this.server);
    const client = new Client({ name: 'chaos', version: '1' });
    await client.connect(transport);
    const connection = { client, pid: transport.pid };
    const deliver = transport.onmessage;
    transport.onmessage = (message) => {
      connection.onAnswer?.();
      // What a killed server had already written is lost with it.
      if (this.#connection === connection) deliver(message);
    };
    client.onclose = () => {
      if (this.#connection === connection) this.#connection = undefined;
    };
    this.#connection = connection;
  }

  /** Rejects if the session is killed meanwhile. `onAnswer` runs before the client is given the answer. */
  call(name, input, onAnswer) {
    this.#connection.onAnswer = onAnswer;
    return this.#connection.client.callTool({ name, arguments: input });
  }

  kill() {
    if (this.#connection) process.kill(this.#connection.pid, 'SIGKILL');
    this.#connection = undefined;
  }

  async close() {
    await this.#connection?.client.close();
  }
}
