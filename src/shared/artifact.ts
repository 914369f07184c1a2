type Scan = 'clean' | 'quarantined' | 'unscanned';

/** A saved file as an Observation shows it. */
export interface ArtifactSummary {
  path: string;
  uri: string;
  sha256: string;
  bytes: number;
  mime: string;
  scan: Scan;
}

export interface Artifact extends ArtifactSummary {
  /**
   * A workspace file, an action's output stream, bytes that a caller uploaded, a report by Writ, a snapshot, or the
   * memory image of a snapshot.
   */
  origin: 'file' | 'output' | 'upload' | 'report' | 'snapshot' | 'memory';
  /** Octal permissions, restored when the artifact is brought into a sandbox. */
  mode: string;
  /** The scanner rules that matched. The matched text is never kept. */
  findings: string[];
  createdAt: string;
}

export interface SkippedArtifact {
  path: string;
  reason: 'not_found' | 'symlink' | 'not_a_file' | 'unreadable' | 'too_large' | 'sandbox_lost';
}

/**
 * The findings that are not pattern matches: a secret that Writ stores, and the results of the operator's
 * scanner.
 */
const CERTAIN_FINDINGS = ['known_secret', 'scanner_finding', 'scanner_failed'];

/** Whether a file is quarantined only because some of its text looks like a credential. */
export function isOnlySuspected({ findings }: Pick<Artifact, 'findings'>): boolean {
  return findings.length > 0 && !findings.some((finding) => CERTAIN_FINDINGS.includes(finding));
}

/** The warning about a quarantined file. */
export function describeQuarantine(artifact: Pick<Artifact, 'path' | 'findings'>): string {
  const findings = artifact.findings.join(', ');
  return isOnlySuspected(artifact)
    ? `${artifact.path} may hold a credential (${findings}), so only the owner or an admin gets it. Check it before you share it.`
    : `${artifact.path} did not pass its scan (${findings}). An admin can fetch it with \`writ artifact get\`.`;
}

export function formatArtifactUri(tenant: string, id: string): string {
  return `artifact://${tenant}/${id}`;
}

export function parseArtifactUri(uri: string): { tenant: string; id: string } | undefined {
  const [, tenant, id] = /^artifact:\/\/(\w[\w.-]*)\/([0-9a-f]{32})$/.exec(uri) ?? [];
  return tenant && id ? { tenant, id } : undefined;
}

export function urisIn(document: object): string[] {
  return [...new Set(JSON.stringify(document).match(/artifact:\/\/[\w.-]+\/[0-9a-f]{32}/g))];
}

export function formatMode(mode: number): string {
  return (mode & 0o777).toString(8).padStart(4, '0');
}
