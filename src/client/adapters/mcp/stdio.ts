import { StdioServerTransport, serveStdio } from '@modelcontextprotocol/server/stdio';
import { limits } from '../../../shared/limits.js';
import { createMcpServer, inSession, type McpSettings } from './server.js';
import { McpSession } from './session.js';

/**
 * Serves MCP on stdin and stdout, in the revision that the client opens with. The connection is the session.
 * Resolves when the client has left or `stopped` has resolved, and the session has been cleaned up.
 */
export async function serveOverStdio(settings: McpSettings, stopped: Promise<unknown>): Promise<void> {
  const session = new McpSession(settings.client, settings.sessionSettings);
  const transport = new StdioServerTransport(undefined, undefined, { maxBufferSize: limits.requestBytes });
  const serving = serveStdio(() => createMcpServer(settings, inSession(session)), { transport });
  const { onclose } = transport;
  await new Promise<void>((resolve) => {
    transport.onclose = () => {
      onclose?.();
      resolve();
    };
    void stopped.then(serving.close);
  });
  await session.end();
}
