import type { Artifact } from './artifact.js';
import { fingerprintOf } from './fingerprint.js';
import type { CheckResult, Observation, StepReport } from './observation.js';
import type { Identity, Manifest } from './record.js';
import type { Resolution } from './recovery.js';
import type { TicketClaims } from './ticket.js';

export const RECEIPT_TYPE = 'application/vnd.in-toto+json';
const RECEIPT_PREDICATE = 'urn:writ:receipt:v1';

export interface Subject {
  /** `request`, or an artifact's origin and path. */
  name: string;
  digest: { sha256: string };
  /** Set only for an artifact. */
  uri?: string;
}

export interface ReceiptPredicate {
  installation: string;
  operationId: string;
  runId: string;
  actionType: string;
  identity: Identity;
  ticket: TicketClaims;
  approval?: { approvalId: string; by: object; at: string };
  host: string;
  manifest?: Manifest;
  outcome: Pick<Observation, 'status' | 'effect' | 'summary' | 'error'> & {
    effectBasis?: Observation['effectBasis'];
    resultSha256?: string;
    resolution?: Resolution;
    /** Each step, and each undo, has a receipt of its own. */
    steps?: Omit<StepReport, 'result'>[];
  };
  preconditions: CheckResult[];
  evidence: CheckResult[];
  createdAt: string;
  startedAt?: string;
  finishedAt: string;
}

/** An in-toto Statement. */
export interface Receipt {
  _type: 'https://in-toto.io/Statement/v1';
  subject: Subject[];
  predicateType: typeof RECEIPT_PREDICATE;
  predicate: ReceiptPredicate;
}

export function receiptOf(
  facts: Omit<ReceiptPredicate, 'outcome'>,
  { status, effect, effectBasis, summary, error, result, recovery, steps }: Observation,
  artifacts: Artifact[],
): Receipt {
  const resultSha256 = result && fingerprintOf({ result });
  return {
    _type: 'https://in-toto.io/Statement/v1',
    subject: [
      { name: 'request', digest: { sha256: facts.ticket.fingerprint } },
      ...artifacts.map(({ origin, path, sha256, uri }) => ({
        name: `${origin}/${path}`,
        digest: { sha256 },
        uri,
      })),
    ],
    predicateType: RECEIPT_PREDICATE,
    predicate: {
      ...facts,
      outcome: {
        status,
        effect,
        effectBasis,
        summary,
        error,
        resultSha256,
        resolution: recovery?.resolution,
        steps: steps?.map(({ result: _, ...step }) => step),
      },
    },
  };
}
