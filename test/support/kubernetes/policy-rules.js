import { NODE_ADDRESS, POD_GATEWAY } from './layout.js';

const EXPRESSIONS = {
  In: (value, values) => values.includes(value),
  NotIn: (value, values) => !values.includes(value),
  Exists: (value) => value !== undefined,
  DoesNotExist: (value) => value === undefined,
};

function selects({ matchLabels = {}, matchExpressions = [] } = {}, { metadata: { labels = {} } }) {
  return (
    Object.entries(matchLabels).every(([key, value]) => labels[key] === value) &&
    matchExpressions.every(({ key, operator, values }) => EXPRESSIONS[operator](labels[key], values))
  );
}

/** One nftables match for each address that a rule's peer stands for. */
function peerMatches(field, { ipBlock, podSelector, namespaceSelector }, policy, { pods, namespaces }) {
  if (ipBlock) {
    if (ipBlock.cidr.includes(':')) return [];
    return [
      [ipBlock.cidr, ...(ipBlock.except ?? []).map((range) => `!= ${range}`)]
        .map((one) => `${field} ${one}`)
        .join(' '),
    ];
  }
  const names = namespaceSelector
    ? namespaces.filter((one) => selects(namespaceSelector, one)).map(({ metadata }) => metadata.name)
    : [policy.metadata.namespace];
  return pods
    .filter((pod) => names.includes(pod.metadata.namespace) && selects(podSelector, pod))
    .map(({ address }) => `${field} ${address}`);
}

/** One nftables match for each port that a rule's port stands for. A named port differs from pod to pod. */
function portMatches({ protocol = 'TCP', port, endPort }, pods) {
  const name = protocol.toLowerCase();
  if (port === undefined) return [`meta l4proto ${name}`];
  if (typeof port === 'number') return [`${name} dport ${endPort ? `${port}-${endPort}` : port}`];
  return pods.flatMap(({ address, spec }) =>
    spec.containers
      .flatMap(({ ports = [] }) => ports)
      .filter((one) => one.name === port && one.protocol === protocol)
      .map(({ containerPort }) => `ip daddr ${address} ${name} dport ${containerPort}`),
  );
}

const DIRECTIONS = {
  Egress: { rules: 'egress', peers: 'to', own: 'ip saddr', other: 'ip daddr' },
  Ingress: { rules: 'ingress', peers: 'from', own: 'ip daddr', other: 'ip saddr' },
};

/** A pod that no policy selects has no rules. Any other may do what one of its policies allows, and nothing else. */
function podRules(pod, direction, state) {
  const { rules, peers, own, other } = DIRECTIONS[direction];
  const policies = state.policies.filter(
    ({ metadata, spec }) =>
      metadata.namespace === pod.metadata.namespace &&
      spec.policyTypes.includes(direction) &&
      selects(spec.podSelector, pod),
  );
  if (policies.length === 0) return [];
  const allowed = policies.flatMap((policy) =>
    (policy.spec[rules] ?? []).flatMap((rule) => {
      const addresses = rule[peers]?.flatMap((peer) => peerMatches(other, peer, policy, state)) ?? [''];
      const ports = rule.ports?.flatMap((port) => portMatches(port, state.pods)) ?? [''];
      return addresses.flatMap((address) => ports.map((port) => `${address} ${port} return`));
    }),
  );
  return [...allowed, 'drop'].map((rule) => `${own} ${pod.address} ${rule}`);
}

/** The nftables script that enforces `policies` on `pods`, each of which has an `address`. */
export function policyRules({ enforced, nodeReachable, held, ...state }) {
  const holding = held.map((address) => `ip saddr ${address} drop; ip daddr ${address} drop`).join('\n');
  const chain = (direction) =>
    (enforced ? state.pods.flatMap((pod) => podRules(pod, direction, state)) : []).join('\n');
  return `table ip policies
delete table ip policies
table ip policies {
  chain from_pods {
${chain('Egress')}
  }
  chain to_pods {
${chain('Ingress')}
  }
  chain between_pods {
    type filter hook forward priority -10
    ${holding}
    ct state established,related accept
    jump from_pods
    jump to_pods
  }
  chain to_node {
    type filter hook input priority -10
    ${holding}
    ct state established,related accept
    ${nodeReachable ? `ip daddr { ${NODE_ADDRESS}, ${POD_GATEWAY} } accept` : ''}
    jump from_pods
  }
}
`;
}
