import { setCurrentDetails } from '@temporalio/workflow';
import type { Description } from '../activities/index.js';
import { code } from '../shared/markdown.js';
import type { Observation } from '../shared/observation.js';
import { setLabels } from './labels.js';

// The workflow's "current details" in the Temporal UI. The UI gets them by a query, so setting them adds nothing to
// the history. Temporal gives each workflow run its own copy of this module's state.

let shown: Description | undefined;

function render(details = ''): void {
  const head = shown ? [`${shown.summary}. [Open in the console](${linkOf(shown)})`] : [];
  setCurrentDetails([...head, details].join('\n\n'));
}

/** URLs may hold these characters unencoded, but a Markdown link may not. */
const linkOf = ({ link }: Description): string =>
  link.replace(/[()']/g, (character) => `%${character.charCodeAt(0).toString(16)}`);

/** The summary for another workflow of the same operation. */
export const shownSummary = (): string | undefined => shown?.summary;

/** Keeps the earlier description if there is no new one. */
export function showDescription(description: Description | undefined): void {
  if (!description) return;
  shown = description;
  render(description.details);
}

/** Shows the description, and makes the workflow's labels agree with it. */
export function showWithLabels(description: Description | undefined): void {
  showDescription(description);
  setLabels(description?.labels);
}

/** Forgets details that are out of date, such as that a host is silent. */
export function dropDetails(): void {
  showDescription(shown && { ...shown, details: undefined });
}

/** Says what a running operation is doing, unless a fuller description is shown. */
export function showProgress(progress: string): void {
  if (!shown?.details)
    render(
      `**Status:** running, ${progress}. Nothing needs doing. To stop the action, cancel this workflow.`,
    );
}

/** Shows how the operation ended, and returns the Observation unchanged. An `unknown` keeps its description. */
export function showOutcome(observation: Observation): Observation {
  const { status, effect, summary, error } = observation;
  if (status === 'unknown') return observation;
  const lines = [
    `- **Status:** ${status}, with the effect ${effect}: ${code(summary, 400)}`,
    error && `- **Error:** ${code(`${error.code}: ${error.message}`, 900)}`,
  ];
  render(lines.filter(Boolean).join('\n'));
  return observation;
}
