import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { open } from 'node:fs/promises';

export interface ScannerSettings {
  command: string[];
  timeoutMs: number;
}

/**
 * Runs the operator's scanner with the file on stdin, and returns the findings. Exit code 0 means clean and 1
 * means a finding, as with ClamAV. Anything else means that the scanner failed.
 */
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
