import { formatBytes } from '../../shared/text.js';
import { type CommonOptions, connect } from '../connect.js';
import { printJson, printLines, table, wantsJson } from '../print.js';
import { suggestRules } from '../suggest-rules.js';

export async function log(id: string, options: CommonOptions): Promise<void> {
  const { egress } = await (await connect(options)).record(id);
  if (wantsJson(options)) return printJson(egress);
  const rows = egress.map(({ method, url, blocked, status, detail, sentBytes, receivedBytes }) => [
    blocked ?? (detail ? 'failed' : String(status ?? '')),
    formatBytes(sentBytes),
    formatBytes(receivedBytes),
    `${method} ${url}`,
  ]);
  await printLines(table([['RESULT', 'SENT', 'RECEIVED', 'REQUEST'], ...rows]));
}

/** Prints YAML that can be pasted under `environment`. */
export async function suggest(id: string, options: CommonOptions): Promise<void> {
  const { used, blocked } = suggestRules((await (await connect(options)).record(id)).egress);
  const allow = [...used, ...blocked];
  if (options.json) return printJson({ mode: 'allowlist', allow, blocked });
  const entry = (rule: string): string =>
    `    - ${JSON.stringify(rule)}${blocked.includes(rule) ? ' # was blocked: keep it only if you expected it' : ''}`;
  await printLines([
    'network:',
    '  mode: allowlist',
    `  allow:${allow.length > 0 ? '' : ' []'}`,
    ...allow.map(entry),
  ]);
}
