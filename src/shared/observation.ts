import type { ArtifactSummary, SkippedArtifact } from './artifact.js';
import type { Effect } from './effect.js';
import type { Failure } from './errors.js';
import { isObject, type JsonObject } from './json.js';
import type { Block } from './network/events.js';
import type { RecoveryReport } from './recovery.js';
import { oneLine, shorten } from './text.js';

export const statuses = [
  'running',
  'verified',
  'completed',
  'failed',
  'rejected',
  'cancelled',
  'unknown',
] as const;
export type Status = (typeof statuses)[number];

/**
 * How the effect is known. `observed`: Writ saw it. `reported`: only the target's response or an exit code
 * says so. `stated`: a person said so.
 */
export const effectBases = ['observed', 'reported', 'stated'] as const;
export type EffectBasis = (typeof effectBases)[number];

/** A request that left a sandbox, and got no clear answer. */
export interface LostWrite {
  method: string;
  /** The URL without its query. */
  url: string;
  /** The target's name, or else the origin. */
  target: string;
  sentAt: string;
  /** What happened instead of a clear answer. */
  cause: string;
}

export type Phase =
  'admit' | 'prepare' | 'execute' | 'reconcile' | 'persist' | 'verify' | 'settle' | 'release';

export const streamNames = ['stdout', 'stderr'] as const;
export type StreamName = (typeof streamNames)[number];

/** A preview of an output. `uri` gives all its bytes, and is absent when there are none. */
export type StreamResult = {
  text: string;
  bytes: number;
  truncated: boolean;
  uri?: string;
  /** A secret in the output was replaced with `*`, here and at `uri`. */
  masked?: true;
};

export interface CheckResult {
  name: string;
  passed: boolean;
  expected: JsonObject;
  actual: JsonObject;
  /** Why the probe could not be read. Such a check never passes. */
  unavailable?: string;
  /** The end of a failed shell probe's output. */
  output?: string;
  /** A secret was replaced with `*` in what the probe read, or in what is shown here. */
  masked?: true;
}

/** What an operation has left running in a persistent environment. */
export type Background = {
  running: boolean;
  /** The first few command lines, as they stood when the action returned. */
  processes: string[];
  /** The exit code of the command itself. Null if the code was lost. */
  exitCode?: number | null;
  stoppedFor?: string;
  /** After a resume from memory: the operation that has the process now, and that this describes. */
  continuedAs?: string;
} & Partial<Record<'stdout' | 'stderr', { bytes: number; uri?: string; masked?: true }>>;

interface RunReport extends Pick<Observation, 'effect' | 'effectBasis' | 'summary' | 'error'> {
  /** Absent if nothing was started. */
  operationId?: string;
  status: Status | 'skipped';
}

/** What became of one step of a capability. `effect` is the step's own, whether or not it was undone. */
export interface StepReport extends RunReport {
  name: string;
  result?: JsonObject;
  /** The last attempt to undo the step. */
  undo?: RunReport;
}

/** What a caller learns of an operation: its status, its effect, and the evidence for them. */
export interface Observation {
  operationId: string;
  runId: string;
  status: Status;
  effect: Effect;
  effectBasis: EffectBasis;
  summary: string;
  /** The request started nothing, and this is the Observation of the earlier operation that it repeats. */
  duplicate?: true;
  /** The operationId of the compensation that undid this operation. */
  undoneBy?: string;
  phase?: Phase;
  /** What a running operation is doing or waiting for. */
  progress?: string;
  error?: Failure;
  /** Which of a capability's routes was taken last. */
  route?: string;
  /** A capability's steps, in order. */
  steps?: StepReport[];
  result?: JsonObject;
  preconditions?: CheckResult[];
  evidence: CheckResult[];
  artifacts: ArtifactSummary[];
  skippedArtifacts?: SkippedArtifact[];
  blocked: Block[];
  writesInDoubt?: LostWrite[];
  /**
   * Warnings from the proxy, such as about a write that it refused to repeat or a host that it could not
   * reach.
   */
  warnings?: string[];
  /** Present when the status is `unknown`, and when a doubt was resolved. */
  recovery?: RecoveryReport;
  /** When the API returns an `unknown`: the page in the console where a person can settle it. */
  consoleUrl?: string;
  /** What the operation has left running. This part keeps changing after the operation has ended. */
  background?: Background;
  /** How many entries of each list were left out for size. The record has them all. */
  omitted?: Record<string, number>;
}

/** Whether more output may come. With `orBackground`, a background process of the action counts too. */
export const mayPrintMore = ({ status, background }: Observation, orBackground: boolean): boolean =>
  status === 'running' || (orBackground && background?.running === true);

/** The answer to a request that started nothing. The request may be malformed. */
export function rejection(request: unknown, { message, ...failure }: Failure): Observation {
  const field = (name: string): string | undefined =>
    isObject(request) && typeof request[name] === 'string' ? shorten(request[name], 200) : undefined;
  const operationId = field('operationId') ?? '';
  return {
    operationId,
    runId: field('runId') ?? operationId,
    status: 'rejected',
    effect: 'none',
    effectBasis: 'observed',
    summary: `Rejected: ${oneLine(message, 300)}`,
    error: { ...failure, message: shorten(message, 4000) },
    evidence: [],
    artifacts: [],
    blocked: [],
  };
}
