import { extname } from 'node:path';
import { setImmediate as yieldToEvents } from 'node:timers/promises';
import { lintSource } from '@secretlint/core';
import { secretLintProfiler } from '@secretlint/profiler';
import { rules } from '@secretlint/secretlint-rule-preset-recommend';
import type { Artifact } from '../../shared/artifact.js';
import { KiB } from '../../shared/limits.js';

// Disable secretlint's profiler. It keeps every measurement for the life of the process, and gets slower with
// each.
secretLintProfiler.mark = () => {};

/**
 * Leaves out the preset's filter rule, which would let a `secretlint-disable` comment in a file turn the scan
 * off.
 */
const config = {
  rules: rules.filter(({ meta }) => meta.type === 'scanner').map((rule) => ({ id: rule.meta.id, rule })),
} as Parameters<typeof lintSource>[0]['options']['config'];

/** Scanning takes more than linear time on some texts, so the text is scanned in overlapping windows. */
const WINDOW = 64 * KiB;
const OVERLAP = 8 * KiB;
const BUDGET_MS = 10_000;

/** Looks for credentials in the raw bytes. Archives are not unpacked. */
export async function scan(path: string, bytes: Buffer): Promise<Pick<Artifact, 'scan' | 'findings'>> {
  const text = bytes.toString();
  const ext = extname(path) === '.json' ? '.json' : '.txt';
  const deadline = Date.now() + BUDGET_MS;
  for (let start = 0; start < text.length; start += WINDOW - OVERLAP) {
    if (Date.now() > deadline) return { scan: 'unscanned', findings: [] };
    const { messages } = await lintSource({
      source: {
        content: text.slice(start, start + WINDOW),
        filePath: `artifact${ext}`,
        ext,
        contentType: 'text',
      },
      options: { config, noPhysicFilePath: true },
    });
    if (messages.length > 0) {
      return { scan: 'quarantined', findings: [...new Set(messages.map((found) => found.messageId))] };
    }
    await yieldToEvents();
  }
  return { scan: 'clean', findings: [] };
}
