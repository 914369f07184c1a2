import type { SearchAttributePair } from '@temporalio/common';
import { upsertSearchAttributes, workflowInfo } from '@temporalio/workflow';
import type { Observation } from '../shared/observation.js';
import type { Labels } from '../shared/temporal-names.js';

// An attribute that Temporal does not know would stall the workflow, so only admission decides whether there are any.

export function label(labels: Labels): void {
  upsertSearchAttributes(
    Object.entries(labels).map(([name, value]) => ({ key: { name, type: 'KEYWORD' as const }, value })),
  );
}

export function labelEnd(observation: Observation): Observation {
  const now = workflowInfo().typedSearchAttributes.get({ name: 'WritStatus', type: 'KEYWORD' });
  if (now && now !== observation.status) label({ WritStatus: observation.status });
  return observation;
}

/** For the workflow that takes a doubt over. */
export function labelsOfDoubt(): SearchAttributePair[] {
  return workflowInfo()
    .typedSearchAttributes.getAll()
    .filter(({ key }) => key.name.startsWith('Writ'))
    .map((pair) =>
      pair.key.name === 'WritStatus'
        ? { key: { name: 'WritStatus', type: 'KEYWORD' }, value: 'unknown' }
        : pair,
    );
}
