/** Weakest first. */
export const isolations = ['namespaces', 'container', 'vm'] as const;
export type Isolation = (typeof isolations)[number];
