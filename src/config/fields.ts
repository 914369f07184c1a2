import { readFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { resolve } from 'node:path';
import { z } from 'zod';
import { certificatesIn } from '../shared/certificates.js';
import { decodeText } from '../shared/document.js';
import { duration, parsedBy } from '../shared/fields.js';
import { limits } from '../shared/limits.js';
import type { Home } from './home.js';

/**
 * Treats a missing or null section as empty. YAML gives null when all of a section's lines are commented out.
 */
export function orEmpty<Output>(schema: z.ZodType<Output>): z.ZodType<Output> {
  return z.preprocess((given) => given ?? {}, schema).prefault({});
}

/** A section of writ.yaml: it may be missing or empty, and may have no unknown keys. */
export function section<Shape extends z.ZodRawShape>(shape: Shape): z.ZodType<z.output<z.ZodObject<Shape>>> {
  return orEmpty(z.strictObject(shape));
}

const locate = (home: Home, given: string): string =>
  resolve(home.root, given.replace(/^~(?=\/|$)/, homedir()));

export function pathIn(home: Home): z.ZodType<string, string> {
  return z
    .string()
    .min(1)
    .transform((given) => locate(home, given));
}

/** A path that is replaced by the file's text, so that `writ up` notices when the file has changed. */
export function textFile(home: Home): z.ZodType<{ name: string; text: string }, string> {
  return parsedBy((name) => ({
    name,
    text: decodeText(readFileSync(locate(home, name)), 'invalid_config', name),
  }));
}

/** Replaces each `${env:NAME}` by that environment variable, so that passwords can stay out of writ.yaml. */
export function fillVariables(text: string, encode = (value: string, _at: number): string => value): string {
  if (/\$\{(?!env:\w+\})/.test(text)) throw new Error(`has a reference that is not of the form \${env:NAME}`);
  return text.replace(/\$\{env:(\w+)\}/g, (_, name: string, at: number) => {
    const value = process.env[name];
    if (!value) throw new Error(`needs the variable ${name}, which is not set`);
    return encode(value, at);
  });
}

/** Text in which each `${env:NAME}` is replaced by that environment variable. */
export const withVariables = parsedBy((text) => fillVariables(text));

/**
 * A path that is replaced by the file's PEM certificates, so that `writ up` notices when the file has
 * changed.
 */
export function certificateFile(home: Home): z.ZodType<string, string> {
  return parsedBy((given) => {
    const certificates = certificatesIn([readFileSync(locate(home, given), 'utf8')]);
    if (certificates.length === 0) throw new Error('holds no PEM certificate');
    return certificates.join('\n');
  });
}

/** A duration for a timer. It is capped because Node's timers fire immediately when set above 24 days. */
export const timeLimit = duration.refine((limitMs) => limitMs <= limits.timeoutMs, 'must be at most 7d');

/** A program and its arguments, run without a shell. */
export function commandIn(home: Home): z.ZodType<string[]> {
  return z
    .array(z.string().min(1), 'must be a list: the program, then its arguments')
    .min(1)
    .transform((words) =>
      words.map((word, at) => (at === 0 && word.includes('/') ? locate(home, word) : word)),
    );
}
