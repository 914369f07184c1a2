import type { WritClient } from '../../client/client.js';
import type { EnvironmentView } from '../../request/persistent-environment.js';
import type { Observation } from '../../shared/observation.js';
import { extendRecords, readRecord } from './records.js';

/** A file's content and permissions, as one text to compare. */
export const versionOf = ({ sha256, mode }: { sha256: string; mode: string }): string => `${sha256} ${mode}`;

/** A file's version on each side when it was last copied. They can differ, as by the umask. */
export interface LastCopy {
  sandbox: string;
  /** Absent if credentials were taken out on the way in. */
  host?: string;
  /** Whether the file came from the user, and was not made in the sandbox. */
  wentIn: boolean;
  /** Whether a copy has since replaced the file that went in. */
  cameOut?: boolean;
  /** When the operation that copied it ended, by the gateway's clock. */
  at?: string;
}

const keyOf = (sandboxPath: string, hostPath: string): string => `${sandboxPath}\0${hostPath}`;

/**
 * What a workspace and the host last had in common. It tells which side has changed a file since.
 * It is stored under the id of an environment's workspace, or the URI of a snapshot.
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

  /** This baseline with a later one laid over it. */
  with(later: Baseline): Baseline {
    return new Baseline({ ...this.files, ...later.files });
  }

  /** This baseline, as of an operation's end. */
  at(at: string | undefined): Baseline {
    return new Baseline(
      Object.fromEntries(Object.entries(this.files).map(([key, copy]) => [key, { ...copy, at }])),
    );
  }

  save(id: string): Promise<void> {
    return store(id, this.files);
  }

  /** Leaves alone what another command has recorded since this baseline was loaded. */
  saveChanges(id: string): Promise<void> {
    return store(id, this.#changes);
  }
}

async function store(id: string, files: Record<string, LastCopy>): Promise<void> {
  if (Object.keys(files).length > 0) await extendRecords(new Map([[`baseline ${id}`, files]]));
}

/** A lost environment goes on from a snapshot, which lacks what was copied later, so its baseline gets a new id. */
export const baselineIdOf = ({ workspaceId, lostAt }: EnvironmentView): string =>
  lostAt ? `${workspaceId} ${lostAt}` : workspaceId;

/** The baseline of a sandbox that an operation made: its template's, then its snapshot's, then what was sent. */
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

/** Passes an environment's baseline on to the snapshot or the fork that an operation made of it. */
export async function recordChange(before: EnvironmentView, { result = {} }: Observation): Promise<void> {
  const { snapshot, workspaceId } = result;
  const id = baselineIdOf(before);
  if (before.endedFor === 'lost' && before.snapshot) await Baseline.load(before.snapshot).save(id);
  const baseline = Baseline.load(id);
  if (typeof snapshot === 'string' && snapshot !== before.snapshot) await baseline.save(snapshot);
  if (typeof workspaceId === 'string' && workspaceId !== before.workspaceId) await baseline.save(workspaceId);
}
