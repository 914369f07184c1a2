import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { open } from 'node:fs/promises';

export interface ScannerSettings {
  command: string[];
  timeoutMs: number;
}

/** Gives the file on stdin. Exit 0 is clean and 1 is a finding, as with ClamAV; any other end proves nothing. */
export async function runScanner({ command, timeoutMs }: ScannerSettings, file: string): Promise<string[]> {
  const [program = '', ...args] = command;
  const handle = await open(file);
  try {
    const child = spawn(program, args, {
      stdio: [handle.fd, 'ignore', 'ignore'],
      signal: AbortSignal.timeout(timeoutMs),
      killSignal: 'SIGKILL',
    });
    const [code] = await once(child, 'exit').catch(() => []);
    return code === 0 ? [] : [code === 1 ? 'scanner_finding' : 'scanner_failed'];
  } finally {
    await handle.close();
  }
}
