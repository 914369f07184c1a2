import type { StreamResult } from '../shared/observation.js';

// Parts of `result` that several action types share.

export type Streams = { stdout: StreamResult; stderr: StreamResult };

export type CommandResult = Streams & { exitCode: number | null; signal: string | null };

/** When the content is truncated, `uri` names an artifact with the full content. */
export type Truncation = { truncated: boolean; uri?: string };
