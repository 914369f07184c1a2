import type { SearchAttributePair } from '@temporalio/common';
import { upsertSearchAttributes, workflowInfo } from '@temporalio/workflow';
import type { Observation } from '../shared/observation.js';
import type { Labels } from '../shared/temporal-names.js';

// Labels are Temporal search attributes. Setting one that the server does not know would stall the workflow,
// so a workflow has labels only if admission gave it some.

/** Sets the labels that have changed. Each change is an event in the history. */
export function setLabels(labels: Labels = {}): void {
  const changed = Object.entries(labels)
    .map(([name, value]) => ({ key: { name, type: 'KEYWORD' as const }, value }))
    .filter(({ key, value }) => workflowInfo().typedSearchAttributes.get(key) !== value);
  if (changed.length > 0) upsertSearchAttributes(changed);
}

/**
 * Updates the `WritStatus` search attribute, if the workflow has one, and returns the Observation unchanged.
 */
export function setStatusLabel(observation: Observation): Observation {
  const now = workflowInfo().typedSearchAttributes.get({ name: 'WritStatus', type: 'KEYWORD' });
  if (now && now !== observation.status) setLabels({ WritStatus: observation.status });
  return observation;
}

/** This workflow's labels with the status `unknown`, for the reconciliation that it starts. */
export function labelsForReconciliation(): SearchAttributePair[] {
  return workflowInfo()
    .typedSearchAttributes.getAll()
    .filter(({ key }) => key.name.startsWith('Writ'))
    .map((pair) =>
      pair.key.name === 'WritStatus'
        ? { key: { name: 'WritStatus', type: 'KEYWORD' }, value: 'unknown' }
        : pair,
    );
}
