export const KiB = 1024;
export const MiB = 1024 * KiB;
export const GiB = 1024 * MiB;

/** Every fixed limit. docs/requests.md lists them for users. */
export const limits = {
  requestBytes: 16 * MiB,
  /** Each text, number, list and object of a request counts as one. */
  requestValues: 250_000,
  nestingDepth: 64,
  /** How long the gateway waits for the next bytes of a body. */
  bodyIdleMs: 30_000,
  /**
   * Work whose cost a caller controls, such as a regular expression, moves to a worker thread after this
   * long.
   */
  mainThreadMs: 10,
  threadMs: 5000,
  threadMemoryMb: 512,
  threads: 4,
  /** The time on a worker thread for matching one list of globs against all files. */
  globMs: 30_000,
  uploadBytes: 16 * GiB,
  workspaceFiles: 10_000,
  checks: 100,
  readOnlyPaths: 500,
  volumes: 16,
  lifetimeSeconds: 366 * 86_400,
  namedProcesses: 8,
  plots: 50,
  steps: 200,
  screenshots: 20,
  downloads: 100,
  /** The files of one browser step, which pass through the page's memory. */
  browserUploadBytes: 48 * MiB,
  profileBytes: 8 * MiB,
  routes: 16,
  capabilitySteps: 16,
  /** What one target may offer. */
  tools: 5_000,
  toolPages: 1_000,
  toolListBytes: 16 * MiB,
  toolNameLength: 200,
  artifactGlobs: 256,
  artifactFiles: 10_000,
  /** The files that are not ignored, in a workspace whose changes are tracked. */
  trackedFiles: 500_000,
  /** The files of one diff, and also the git objects of its commits. */
  changedFiles: 10_000,
  changedBytes: GiB,
  commitBytes: 128 * MiB,
  scannedBytes: 4 * MiB,
  observationBytes: 32 * KiB,
  previewBytes: 12 * KiB,
  /**
   * How much of a target's answer is kept, for `{{$.path}}` placeholders to read. The Observation shows less.
   */
  resultBytes: 512 * KiB,
  probePreviewBytes: 4 * MiB,
  patchedFileBytes: 16 * MiB,
  listedEntries: 1_000,
  /** One page of a file, a folder or a search, as JSON. It fits in an Observation uncut. */
  pageBytes: 30 * KiB,
  /** The names in one folder, the names below a folder that is searched, or the lines that a search finds. */
  listingBytes: 16 * MiB,
  liveTailBytes: 4 * MiB,
  /** Linux refuses a longer argument or environment variable. */
  argumentBytes: 128 * KiB - 1,
  timeoutMs: 7 * 24 * 3_600_000,
  waitMs: 240_000,
  networkRules: 1_000,
  egressRequests: 50_000,
  egressConnections: 512,
  redirects: 10,
  /**
   * For detecting a repeated write. A larger body is not compared, and counts as equal to any other sent to
   * its URL.
   */
  comparedBodyBytes: MiB,
  listedWrites: 10,
  sends: 30,
  sqlStatements: 1_000,
  sqlParameters: 65_535,
  /** How much of a write's SQL is parsed to judge its risk. More than that is high risk, except for plain INSERTs. */
  sqlParsedCharacters: MiB,
  /** One SQL row or one MCP answer, which is held in memory whole. */
  messageBytes: 64 * MiB,
  headerBytes: 64 * KiB,
  webSocketMessageBytes: 16 * MiB,
  packageIndexBytes: 256 * MiB,
  /** A shorter value is not masked, because it would also match ordinary text. */
  shortestSecretBytes: 6,
  secretBytes: 64 * KiB,
} as const;
