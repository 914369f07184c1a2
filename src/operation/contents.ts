import { contentOf } from '../sandboxes/content.js';
import type { FileToPack } from '../sandboxes/transfer.js';
import type { FileContent } from '../shared/fields.js';
import type { Step } from './step.js';

/** Opens the content of a file that a request gives as text, as base64 or as an artifact URI. */
export async function resolveContent(
  { artifacts, operation }: Step,
  given: FileContent,
): Promise<FileToPack> {
  if (typeof given === 'string') return contentOf(given);
  const octal = (mode: string | undefined): number | undefined =>
    mode ? Number.parseInt(mode, 8) : undefined;
  if (given.uri === undefined) {
    return { ...contentOf(given.text ?? Buffer.from(given.base64 ?? '', 'base64')), mode: octal(given.mode) };
  }
  const artifact = await artifacts.describe(operation.tenant, given.uri);
  return {
    bytes: artifact.bytes,
    mode: octal(given.mode ?? artifact.mode),
    open: () => artifacts.open(operation.tenant, artifact),
  };
}

export async function resolveFiles(
  step: Step,
  files: Record<string, FileContent>,
): Promise<Record<string, FileToPack>> {
  const resolved: Record<string, FileToPack> = {};
  for (const [path, given] of Object.entries(files)) resolved[path] = await resolveContent(step, given);
  return resolved;
}
