/** The facts in a record that only the sandbox's agent knows. Where a workload can become root, it can forge them. */
export const guestFacts = [
  'exitCode',
  'output',
  'files',
  'ports',
  'usage',
  'processesEnded',
  'processLimit',
] as const;
export type GuestFact = (typeof guestFacts)[number];

const WORDS: Record<GuestFact, string> = {
  exitCode: 'exit code',
  output: 'output',
  files: 'files',
  ports: 'open ports',
  usage: 'usage',
  processesEnded: 'end of processes',
  processLimit: 'process limit',
};

export const describeGuestFacts = (facts: GuestFact[]): string => facts.map((fact) => WORDS[fact]).join(', ');
