/** The labels that Writ's pods have. Network policies and the sweep select pods by them. */
export const LABEL = {
  role: 'writ.dev/role',
  host: 'writ.dev/host',
  sandbox: 'writ.dev/sandbox',
  warm: 'writ.dev/warm',
};

export type Labels = Record<string, string>;

export const SANDBOX_ROLE: Labels = { [LABEL.role]: 'sandbox' };
export const CANARY_ROLE: Labels = { [LABEL.role]: 'canary' };
/** A warm pod has this until a sandbox takes it. Any worker may delete such a pod. */
export const WARM: Labels = { [LABEL.warm]: 'true' };
