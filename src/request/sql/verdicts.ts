import { messageOf } from '../../shared/errors.js';
import { oneLine } from '../../shared/text.js';
import type { Table } from './conditions.js';

// Why a statement is a hazard. Each verdict completes the sentence "its SQL …".

export const uses = (command: string): string => `uses ${command}`;

export const hides = (what: string): string => `uses ${what}, whose effect Writ cannot see`;

export const changesEveryRow = (verb: 'update' | 'delete', { name }: Table): string =>
  `may ${verb} every row of ${oneLine(name, 80)}`;

export const unparsed = (error: unknown): string => `cannot be parsed: ${oneLine(messageOf(error), 160)}`;

/** What `offload` reports if parsing passes its time or memory limit. */
export const overLimit = {
  code: 'invalid_request',
  subject: 'parsing',
  advice: 'Pass long values in params.',
} as const;
