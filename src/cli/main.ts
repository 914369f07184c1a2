#!/usr/bin/env node
import { CommanderError } from 'commander';
import { hasCode, hasErrno, messageOf, WritError } from '../shared/errors.js';
import { exitCodes, statusExitCodes } from './exit-codes.js';
import { program } from './program.js';

// Ignore stream errors here: `write` in print.ts reports each failed write to its caller.
for (const stream of [process.stdout, process.stderr]) stream.on('error', () => {});

/** Prints an error, and returns the exit code for it. */
function report(error: unknown): number {
  if (error instanceof CommanderError) return error.exitCode === 0 ? 0 : exitCodes.invalidInput;
  if (hasErrno(error, 'EPIPE')) return exitCodes.brokenPipe;
  const code = error instanceof WritError ? error.code : 'internal';
  const message = code === 'internal' && error instanceof Error ? error.stack : messageOf(error);
  process.stderr.write(`writ: ${code}: ${message}\n`);
  if (code === 'verification_failed') return statusExitCodes.failed;
  if (code === 'approval_required') return statusExitCodes.rejected;
  const isInput = hasCode(
    error,
    'invalid_request',
    'invalid_config',
    'request_too_large',
    'not_found',
    'not_approvable',
    'not_resolvable',
    'not_compensable',
    'not_replayable',
    'changes_unavailable',
  );
  return isInput ? exitCodes.invalidInput : exitCodes.couldNotRun;
}

await program.parseAsync().catch((error) => {
  process.exitCode = report(error);
});
