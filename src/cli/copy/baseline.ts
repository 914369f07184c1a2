import type { WritClient } from '../../client/client.js';
import type { EnvironmentView } from '../../request/persistent-environment.js';
import type { Observation } from '../../shared/observation.js';
import { extendRecords, readRecord } from './records.js';

/** A file's content hash and permissions, as one string that can be compared. */
export const versionOf = ({ sha256, mode }: { sha256: string; mode: string }): string => `${sha256} ${mode}`;

/**
 * A file's version (see `versionOf`) in the sandbox and on the host when it was last copied. The two can
 * differ, for example because of the umask.
 */
export interface LastCopy {
  sandbox: string;
  /** Absent if credentials were removed from the file when it was copied in. */
  host?: string;
  /** Whether the file was copied in from the host, rather than created in the sandbox. */
  wentIn: boolean;
  /** Whether a copy from the sandbox has since replaced the host's file. */
  cameOut?: boolean;
  /** When the operation that copied the file ended, by the gateway's clock. */
  at?: string;
}

const keyOf = (sandboxPath: string, hostPath: string): string => `${sandboxPath}\0${hostPath}`;

/**
 * The file versions that a workspace and the user's machine (the "host" here) last had in common. As in a
 * three-way merge, they show which side has changed a file since. A baseline is stored under a workspace id
 * or a snapshot URI.
 */
export class Baseline {
  readonly #changes: Record<string, LastCopy> = {};

  constructor(private readonly files: Record<string, LastCopy> = {}) {}

  static load(id: string): Baseline {
    return new Baseline(readRecord(`baseline ${id}`));
  }

  get(sandboxPath: string, hostPath: string): LastCopy | undefined {
    return this.files[keyOf(sandboxPath, hostPath)];
  }

  set(sandboxPath: string, hostPath: string, copy: LastCopy): void {
    const key = keyOf(sandboxPath, hostPath);
    this.files[key] = copy;
    this.#changes[key] = copy;
  }

  /** Merges a later baseline into a copy of this one. The later entries win. */
  with(later: Baseline): Baseline {
    return new Baseline({ ...this.files, ...later.files });
  }

  /** A copy of this baseline with every entry's time set to `at`. */
  at(at: string | undefined): Baseline {
    return new Baseline(
      Object.fromEntries(Object.entries(this.files).map(([key, copy]) => [key, { ...copy, at }])),
    );
  }

  save(id: string): Promise<void> {
    return storeBaseline(id, this.files);
  }

  /**
   * Saves only the changed entries, to keep what another command has recorded since this baseline was loaded.
   */
  saveChanges(id: string): Promise<void> {
    return storeBaseline(id, this.#changes);
  }
}

async function storeBaseline(id: string, files: Record<string, LastCopy>): Promise<void> {
  if (Object.keys(files).length > 0) await extendRecords(new Map([[`baseline ${id}`, files]]));
}

/**
 * The id under which an environment's baseline is stored. The id changes when the environment loses its
 * sandbox, because it then resumes from a snapshot that may lack the files copied in since.
 */
export const baselineIdOf = ({ workspaceId, lostAt }: EnvironmentView): string =>
  lostAt ? `${workspaceId} ${lostAt}` : workspaceId;

/**
 * The baseline of a new sandbox: its template's baseline, overridden by its snapshot's, then by the uploaded
 * files.
 */
export async function startingBaseline(
  client: WritClient,
  operationId: string,
  sent: Baseline,
): Promise<Baseline> {
  const { manifest, request } = await client.record(operationId);
  const { workspace } = (request.environment ?? {}) as { workspace?: { snapshot?: string } };
  const templates = manifest?.template ? await client.listTemplates() : [];
  const template = templates.find(({ templateRef }) => templateRef === manifest?.template);
  return [template?.snapshot, workspace?.snapshot]
    .flatMap((uri) => (uri ? [Baseline.load(uri)] : []))
    .reduceRight((later, earlier) => earlier.with(later), sent);
}

/** Records the baseline of the environment that an operation created, if it did. */
export async function recordCreation(
  client: WritClient,
  { operationId, result }: Observation,
  sent: Baseline,
): Promise<void> {
  if (typeof result?.workspaceId !== 'string') return;
  const baseline = await startingBaseline(client, operationId, sent);
  await baseline.save(result.workspaceId);
}

/** Copies an environment's baseline to the snapshot or fork that an operation made from it. */
export async function recordChange(before: EnvironmentView, { result = {} }: Observation): Promise<void> {
  const { snapshot, workspaceId } = result;
  const id = baselineIdOf(before);
  if (before.endedFor === 'lost' && before.snapshot) await Baseline.load(before.snapshot).save(id);
  const baseline = Baseline.load(id);
  if (typeof snapshot === 'string' && snapshot !== before.snapshot) await baseline.save(snapshot);
  if (typeof workspaceId === 'string' && workspaceId !== before.workspaceId) await baseline.save(workspaceId);
}
