import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { stripVTControlCharacters } from 'node:util';
import { quote } from '../../dist/channels/command-fields.js';
import { eventually, mustRun, ROOT } from './processes.js';

/**
 * Runs `writ` on a real terminal of 30 rows and 100 columns, which script(1) makes. Afterwards the terminal shows
 * the exit code, and whether its settings are as they were.
 */
export async function openTerminal(stack, args) {
  const writ = [process.execPath, join(ROOT, 'dist/cli/main.js'), ...args].map(quote).join(' ');
  const session = [
    'trap : INT',
    'stty rows 30 cols 100',
    'before=$(stty -g)',
    'echo "on $(tty)"',
    writ,
    'code=$?',
    '[ "$before" = "$(stty -g)" ] && echo "terminal restored"',
    'exit $code',
  ].join('; ');
  const child = spawn('script', ['-qefc', session, '/dev/null'], {
    cwd: stack.folder,
    env: { ...stack.env, SHELL: '/bin/sh' },
    timeout: 170_000,
  });
  child.stdin.on('error', () => {});
  let raw = '';
  child.stdout.setEncoding('utf8').on('data', (text) => {
    raw += text;
  });
  const exitCode = once(child, 'close').then(([code]) => code);
  const text = () => stripVTControlCharacters(raw);
  const shows = (pattern) =>
    eventually(pattern, () => text().match(pattern)).catch((error) => {
      throw new Error(`${error.message}. The terminal shows:\n${text()}`);
    });
  const [, device] = await shows(/on (\/dev\/pts\/\d+)\r/);
  return {
    exitCode,
    text,
    shows,
    raw: () => raw,
    type: (keys) => child.stdin.write(keys),
    /** For a program that drops keys while it starts or draws. */
    async typeUntil(keys, pattern) {
      const typing = setInterval(() => child.stdin.write(keys), 400);
      await shows(pattern).finally(() => clearInterval(typing));
    },
    resize: (rows, columns) => mustRun(['stty', '-F', device, 'rows', String(rows), 'cols', String(columns)]),
  };
}
