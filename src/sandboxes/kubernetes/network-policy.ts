import { isDeepStrictEqual } from 'node:util';
import type { V1LabelSelector, V1NetworkPolicy, V1NetworkPolicySpec } from '@kubernetes/client-node';
import { blocker, type Problem } from '../diagnosis.js';
import { type KubernetesApi, type List, tolerate } from './api.js';
import { CANARY_PORT, KNOCK_PORT } from './canary.js';
import { CANARY_ROLE, type Labels, SANDBOX_ROLE } from './labels.js';

const BOTH_WAYS = ['Ingress', 'Egress'];
const KNOCK = [{ protocol: 'TCP', port: KNOCK_PORT }];

const POLICIES: Record<string, object> = {
  'writ-sandboxes': { podSelector: { matchLabels: SANDBOX_ROLE }, policyTypes: BOTH_WAYS },
  // The canary admits every source, so that only a sandbox's own policy can be what stops its connection. A rule
  // that named the sandboxes would block a new one until the plugin knew it, and so hide that it has no policy yet.
  'writ-canary': {
    podSelector: { matchLabels: CANARY_ROLE },
    policyTypes: BOTH_WAYS,
    ingress: [{ ports: [{ protocol: 'TCP', port: CANARY_PORT }] }],
    egress: [{ ports: KNOCK, to: [{ podSelector: { matchLabels: SANDBOX_ROLE } }] }],
  },
  // Some plugins drop all of a new pod's traffic until they have applied its policies, which would hide an opening
  // from the probe. This one allowed connection shows when that time is over.
  'writ-knock': {
    podSelector: { matchLabels: SANDBOX_ROLE },
    policyTypes: ['Ingress'],
    ingress: [{ ports: KNOCK, from: [{ podSelector: { matchLabels: CANARY_ROLE } }] }],
  },
};

/**
 * Creates Writ's network policies if they are missing, and returns the problem if any other policy in the namespace lets a
 * pod with these labels send or receive. Policies add up, so a single one that allows something defeats a deny-all.
 */
export async function applyPolicies(api: KubernetesApi, labels: Labels): Promise<Problem | undefined> {
  const { items } = await api.call<List<V1NetworkPolicy>>('GET', api.networkPolicies);
  for (const [name, spec] of Object.entries(POLICIES)) {
    const found = items.find(({ metadata }) => metadata?.name === name);
    if (!found)
      await api.call('POST', api.networkPolicies, { metadata: { name }, spec }).catch(tolerate(409));
    else if (!isDeepStrictEqual(found.spec, spec))
      return blocker(
        `the NetworkPolicy ${name} has been changed`,
        `kubectl delete networkpolicy -n ${api.namespace} ${name}, and Writ creates it again`,
      );
  }
  const open = items
    .filter(({ metadata }) => !Object.hasOwn(POLICIES, metadata?.name ?? ''))
    .find(({ spec }) => spec && selects(spec.podSelector, labels) && allowsAnything(spec));
  return (
    open &&
    blocker(
      `the NetworkPolicy ${open.metadata?.name} in the namespace ${api.namespace} opens the network of Writ's sandboxes`,
      'Exclude pods with the label writ.dev/role=sandbox from its podSelector, or give the sandboxes a namespace of their own',
    )
  );
}

function allowsAnything({ policyTypes = [], ingress = [], egress = [] }: V1NetworkPolicySpec): boolean {
  return (
    (policyTypes.includes('Ingress') && ingress.length > 0) ||
    (policyTypes.includes('Egress') && egress.length > 0)
  );
}

function selects({ matchLabels = {}, matchExpressions = [] }: V1LabelSelector = {}, labels: Labels): boolean {
  return (
    Object.entries(matchLabels).every(([key, value]) => labels[key] === value) &&
    matchExpressions.every(({ key, operator, values = [] }) => {
      const value = labels[key];
      if (operator === 'Exists') return value !== undefined;
      if (operator === 'DoesNotExist') return value === undefined;
      return (value !== undefined && values.includes(value)) === (operator === 'In');
    })
  );
}
