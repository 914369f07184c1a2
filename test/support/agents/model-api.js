import { json } from 'node:stream/consumers';
import { startSite } from '../network/sites.js';

// Each dialect knows one provider's streaming format, and the tools of that provider's CLI. A step is
// `{ run }`, `{ read }`, `{ edit: { path, before, after } }` or `{ say }`.

const anthropic = {
  isStream: (url, body) => url.startsWith('/v1/messages') && body.stream,
  toolResults: ({ messages }) =>
    messages.flatMap(({ content }) => content).filter(({ type }) => type === 'tool_result'),
  call({ run, read, edit }) {
    if (run) return ['Bash', { command: run }];
    if (read) return ['Read', { file_path: read }];
    return ['Edit', { file_path: edit.path, old_string: edit.before, new_string: edit.after }];
  },
  events(step, id, { model }) {
    const [name, input] = step.say ? [] : this.call(step);
    const [block, delta] = name
      ? [
          { type: 'tool_use', id: `toolu_${id}`, name, input: {} },
          { type: 'input_json_delta', partial_json: JSON.stringify(input) },
        ]
      : [
          { type: 'text', text: '' },
          { type: 'text_delta', text: step.say },
        ];
    const usage = { input_tokens: 1, output_tokens: 1 };
    const message = { id: `msg_${id}`, type: 'message', role: 'assistant', model, content: [], usage };
    return [
      { type: 'message_start', message },
      { type: 'content_block_start', index: 0, content_block: block },
      { type: 'content_block_delta', index: 0, delta },
      { type: 'content_block_stop', index: 0 },
      { type: 'message_delta', delta: { stop_reason: name ? 'tool_use' : 'end_turn' }, usage },
      { type: 'message_stop' },
    ];
  },
};

const openai = {
  isStream: (url) => url === '/v1/responses',
  toolResults: ({ input }) => input.filter(({ type }) => type?.endsWith('_call_output')),
  command({ run, read, edit }) {
    if (!edit) return run ?? `cat ${read}`;
    const patch = `*** Update File: ${edit.path}\n@@\n-${edit.before}\n+${edit.after}`;
    return `apply_patch <<'END'\n*** Begin Patch\n${patch}\n*** End Patch\nEND`;
  },
  events(step, id) {
    const item = step.say
      ? {
          type: 'message',
          id: `msg_${id}`,
          role: 'assistant',
          content: [{ type: 'output_text', text: step.say }],
        }
      : {
          type: 'function_call',
          call_id: `call_${id}`,
          name: 'exec_command',
          arguments: JSON.stringify({ cmd: this.command(step), yield_time_ms: 30_000 }),
        };
    return [
      { type: 'response.created', response: { id: `resp_${id}` } },
      { type: 'response.output_item.done', item },
      { type: 'response.completed', response: { id: `resp_${id}` } },
    ];
  },
};

const gemini = {
  isStream: (url) => url.includes(':streamGenerateContent'),
  toolResults: ({ contents }) =>
    contents.flatMap(({ parts }) => parts).filter((part) => part.functionResponse),
  call({ run, read, edit }) {
    if (run) return { name: 'run_shell_command', args: { command: run } };
    if (read) return { name: 'read_file', args: { file_path: read } };
    const args = {
      file_path: edit.path,
      old_string: edit.before,
      new_string: edit.after,
      instruction: 'Fix it',
    };
    return { name: 'replace', args };
  },
  events(step) {
    const chunk = (part, more) => ({ candidates: [{ content: { role: 'model', parts: [part] }, ...more }] });
    return [
      chunk({ text: 'Thinking', thought: true }),
      chunk(step.say ? { text: step.say } : { functionCall: this.call(step) }, { finishReason: 'STOP' }),
    ];
  },
};

const dialects = {
  'api.anthropic.com': anthropic,
  'api.openai.com': openai,
  'generativelanguage.googleapis.com': gemini,
};
export const MODEL_HOSTS = Object.keys(dialects);

/**
 * Stands in for the three model APIs. The "model" takes the next of `api.steps` for each tool result in the
 * conversation. `api.calls` has every request, and `api.breakNextStream(how)` spoils one answer: `cut`
 * ends it after its first event, and `unavailable` makes it a 503.
 */
export async function startModelApi(tls) {
  const site = await startSite({ tls });
  let nextBreak;
  const api = {
    ...site,
    steps: [],
    calls: [],
    breakNextStream(how) {
      nextBreak = how;
    },
  };
  site.routes['*'] = async (request, response) => {
    const { method, url, headers } = request;
    const body = method === 'POST' ? await json(request) : undefined;
    const dialect = dialects[headers.host];
    const call = { method, url, headers, body };
    api.calls.push(call);
    if (!body || !dialect.isStream(url, body)) return response.writeHead(404).end();

    call.toolResults = dialect.toolResults(body).map((result) => JSON.stringify(result));
    const step = api.steps[call.toolResults.length] ?? api.steps.at(-1);
    const events = dialect
      .events(step, api.calls.length, body)
      .map((event) => `${event.type ? `event: ${event.type}\n` : ''}data: ${JSON.stringify(event)}\n\n`);
    [call.broken, nextBreak] = [nextBreak, undefined];
    if (call.broken === 'unavailable')
      return response.writeHead(503, { 'Content-Type': 'application/json' }).end('{"error":{"code":503}}');
    response.writeHead(200, { 'Content-Type': 'text/event-stream' });
    if (call.broken === 'cut') response.write(events[0], () => response.destroy());
    else response.end(events.join(''));
  };
  return api;
}
