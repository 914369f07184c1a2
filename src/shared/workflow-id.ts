/**
 * The longest id that Temporal's SQL schemas hold. Its sample configuration sets `limit.maxIDLength` to this.
 */
const MAX_BYTES = 255;

/** Cuts `label` so that the id fits. The label is only for people: `suffix` must make the id unique. */
export function fitWorkflowId(label: string, suffix: string, maxBytes = MAX_BYTES): string {
  const encoder = new TextEncoder();
  const characters = [...label];
  while (encoder.encode(characters.join('') + suffix).length > maxBytes) characters.pop();
  return characters.join('') + suffix;
}
