import { PassThrough } from 'node:stream';
import { finished as streamFinished } from 'node:stream/promises';
import { type ToolRun, type ToolSpec, watchTool } from '../tool-run.js';
import type { AgentConnection } from './connection.js';

/** Far longer than any script takes, so that only an agent that is stuck or lying meets it. */
const END_WITHIN_MS = 6 * 3_600_000;

/** Runs one of Writ's own scripts through the agent. */
export function runTool(
  agent: AgentConnection,
  { script, args = [], stdin, overridePermissions = false, job }: ToolSpec,
): Omit<ToolRun, 'isRoot'> {
  const stream = agent.open({ type: 'tool', script, args, overridePermissions, job });
  const giveUp = (): unknown =>
    stream.destroy(new Error("The sandbox's agent did not finish a script in time"));
  const timer = setTimeout(giveUp, END_WITHIN_MS).unref();
  stream.once('close', () => clearTimeout(timer));
  const stdout = new PassThrough();
  // Output that is cut off only ends: `finished` reports the failure.
  stream.once('close', () => stdout.end()).pipe(stdout);
  // A reader that stops early kills the script, which would otherwise block on a write.
  stdout.once('close', () => stream.destroy());

  // The session can fail after the reply, with output still unread.
  const cutOff = streamFinished(stream, { writable: false }).catch((error) =>
    stdout.destroyed ? undefined : error,
  );

  const ended = agent.replyTo('tool', stream).then(async (end) => {
    const error = end.exitCode === 0 && (await cutOff);
    if (error) throw error;
    return end;
  });
  return { stdout, finished: watchTool(ended, { source: stdin, sink: stream }) };
}
