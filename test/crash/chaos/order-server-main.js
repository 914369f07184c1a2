import { StdioServerTransport } from '@modelcontextprotocol/sdk/server/stdio.js';
import { orderServer } from './order-server.js';

await orderServer('http://bare.test').connect(new StdioServerTransport());
