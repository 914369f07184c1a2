import http from 'node:http';
import { inputRequired } from '@modelcontextprotocol/server';
import { InMemoryTaskStore, TasksExtension } from '@modelcontextprotocol/server/ext/tasks';
import { z } from 'zod';
import { onLoopback } from '../network/sites.js';
import { modernHandler } from './tracker.js';

const said = (text) => ({ content: [{ type: 'text', text }] });
const question = () => ({
  sure: inputRequired.elicit({
    message: 'Are you sure?',
    requestedSchema: { type: 'object', properties: {} },
  }),
});

/** A server on SDK 2 with what 2026-07-28 added. `calls` has each call's `ref`, and `tasks` each task by it. */
export async function startOffice() {
  const [calls, tasks, store] = [[], new Map(), new InMemoryTaskStore()];
  const register = (mcp, { extensions: [extension] }) => {
    const tool = (name, shape, run, more) =>
      mcp.registerTool(
        name,
        { inputSchema: z.object({ ref: z.string(), ...shape }), ...more },
        (given, context) => {
          calls.push(given.ref);
          return run(given, context);
        },
      );
    tool('confirm', {}, () => inputRequired({ inputRequests: question() }));
    tool('postpone', {}, () => inputRequired({ requestState: 'half done' }));
    tool('route', { region: z.string().meta({ 'x-mcp-header': 'Region' }) }, (_, { http: { req } }) =>
      said(req.headers.get('mcp-param-region')),
    );
    tool('print', {}, async ({ ref }, context) => {
      const task = await extension.create(context, { pollIntervalMs: 10 });
      tasks.set(ref, store.handle(task.taskId));
      return task;
    });
  };
  const handle = modernHandler(register, () => ({ extensions: [new TasksExtension(store)] }));
  return { ...(await onLoopback(http.createServer(handle))), calls, tasks };
}
