import { randomBytes } from 'node:crypto';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { mustRun } from '../processes.js';
import {
  API_ADDRESS,
  API_PORT,
  API_SERVICE_ADDRESS,
  DNS_ADDRESS,
  NO_LANDLOCK_CLASS,
  NODE_ADDRESS,
  NODE_NAME,
  PAUSE_IMAGE,
  POD_RANGE,
  PREFIX,
  program,
  RUNTIME_CLASS,
  SERVICE_RANGE,
} from './layout.js';

const CONTROLLERS = [
  ...['deployment', 'replicaset', 'statefulset', 'job', 'ttl-after-finished', 'disruption', 'endpointslice'],
  ...[
    'namespace',
    'garbagecollector',
    'podgc',
    'resourcequota',
    'nodelifecycle',
    'taint-eviction-controller',
  ],
  ...['serviceaccount', 'root-ca-cert-publisher', 'clusterrole-aggregation'],
  ...['persistentvolume-binder', 'pvc-protection', 'pv-protection'],
];

const flags = (values) => Object.entries(values).map(([name, value]) => `--${name}=${value}`);

export function kubeconfigText({ server, authority, token, namespace }) {
  return JSON.stringify({
    apiVersion: 'v1',
    kind: 'Config',
    clusters: [{ name: 'test', cluster: { server, 'certificate-authority-data': btoa(authority) } }],
    users: [{ name: 'test', user: { token } }],
    contexts: [{ name: 'test', context: { cluster: 'test', user: 'test', namespace } }],
    'current-context': 'test',
  });
}

/** Writes the keys and settings of a cluster whose API the host reaches on `port`. */
export async function writeSettings(folder, port) {
  const at = (name) => join(folder, name);
  const write = (name, text, mode = 0o600) => writeFileSync(at(name), text, { mode });
  const addresses = ['127.0.0.1', API_ADDRESS, API_SERVICE_ADDRESS].map((address) => `IP:${address}`);
  await mustRun([
    ...['openssl', 'req', '-x509', '-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-256', '-nodes'],
    ...['-subj', '/CN=kubernetes', '-addext', `subjectAltName=${addresses},DNS:kubernetes.default.svc`],
    ...['-keyout', at('api.key'), '-out', at('api.crt')],
  ]);
  const token = randomBytes(24).toString('hex');
  write('token', token);
  write('tokens.csv', `${token},admin,admin,system:masters\n`);
  const login = { authority: readFileSync(at('api.crt'), 'utf8'), token };
  write('kubeconfig', kubeconfigText({ ...login, server: `https://127.0.0.1:${port}` }));
  write('inner-kubeconfig', kubeconfigText({ ...login, server: `https://${API_ADDRESS}:${API_PORT}` }));
  write('kubelet.json', JSON.stringify(kubeletSettings(at)));
  write('containerd.toml', containerdSettings(at));
  write('runc-no-landlock', RUNC_WITHOUT_LANDLOCK, 0o755);

  mkdirSync(at('cni'));
  const ipam = { type: 'host-local', subnet: POD_RANGE, routes: [{ dst: '0.0.0.0/0' }] };
  // ptp routes every packet of a pod through the node, where network-policy.js filters it.
  const plugins = [{ type: 'ptp', ipam }, { type: 'policy' }];
  write('cni/pods.conflist', JSON.stringify({ cniVersion: '0.4.0', name: 'pods', plugins }));
  await mustRun(['cp', '-rs', join(PREFIX, 'lib/cni'), at('cni-plugins')]);
  write('cni-plugins/policy', policyPlugin(at('control.sock')), 0o755);
}

/** Takes Landlock's calls off the list that a container's seccomp profile allows. */
const RUNC_WITHOUT_LANDLOCK = `#!/bin/sh
for word; do
  [ "$previous" = --bundle ] && sed -i 's/"landlock_[a-z_]*",//g' "$word/config.json"
  previous=$word
done
exec runc "$@"
`;

/** Reports a pod's address to the policy controller, so that the pod's rules hold before its first container starts. */
const policyPlugin = (socket) => `#!/bin/sh
[ "$CNI_COMMAND" = ADD ] || exit 0
exec curl -sS --fail --noproxy '*' --unix-socket '${socket}' -H "cni-args: $CNI_ARGS" --data-binary @- http://node/addPod
`;

const kubeletSettings = (at) => ({
  apiVersion: 'kubelet.config.k8s.io/v1beta1',
  kind: 'KubeletConfiguration',
  containerRuntimeEndpoint: `unix://${at('containerd.sock')}`,
  authentication: {
    anonymous: { enabled: false },
    webhook: { enabled: true },
    x509: { clientCAFile: at('api.crt') },
  },
  authorization: { mode: 'AlwaysAllow' },
  cgroupDriver: 'cgroupfs',
  failSwapOn: false,
  oomScoreAdj: 0,
  nodeLeaseDurationSeconds: 16,
  clusterDNS: [DNS_ADDRESS],
  clusterDomain: 'cluster.local',
  resolvConf: '',
  podLogsDir: at('pod-logs'),
  volumePluginDir: at('volume-plugins'),
  // The host's disk may be nearly full, and an image that is collected cannot be pulled again.
  imageGCHighThresholdPercent: 100,
  evictionHard: { 'nodefs.available': '1Mi' },
  volumeStatsAggPeriod: '10s',
});

const containerdSettings = (at) => `version = 2
root = "${at('containerd')}"
state = "/run/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
grpc.address = "${at('containerd.sock')}"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "${PAUSE_IMAGE}"
restrict_oom_score_adj = true
disable_apparmor = true
cni = { bin_dir = "${at('cni-plugins')}", conf_dir = "${at('cni')}" }
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.${RUNTIME_CLASS}]
runtime_type = "io.containerd.runc.v2"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.${NO_LANDLOCK_CLASS}]
runtime_type = "io.containerd.runc.v2"
options.BinaryName = "${at('runc-no-landlock')}"
`;

/** The command line of each of the cluster's programs. */
export function commandLines(folder) {
  const at = (name) => join(folder, name);
  const kubeconfig = at('inner-kubeconfig');
  const alone = { kubeconfig, 'leader-elect': false, 'secure-port': 0 };
  const lines = {
    // In memory, since a cluster is never started again and a busy disk makes etcd time out.
    etcd: { 'data-dir': '/run/etcd', 'heartbeat-interval': 500, 'election-timeout': 2500, logger: 'zap' },
    'kube-apiserver': {
      'etcd-servers': 'http://127.0.0.1:2379',
      'bind-address': API_ADDRESS,
      'advertise-address': API_ADDRESS,
      'service-cluster-ip-range': SERVICE_RANGE,
      'tls-cert-file': at('api.crt'),
      'tls-private-key-file': at('api.key'),
      'kubelet-client-certificate': at('api.crt'),
      'kubelet-client-key': at('api.key'),
      'kubelet-preferred-address-types': 'InternalIP',
      'token-auth-file': at('tokens.csv'),
      'authorization-mode': 'RBAC',
      'service-account-issuer': 'https://kubernetes.default.svc',
      'service-account-key-file': at('api.crt'),
      'service-account-signing-key-file': at('api.key'),
      'allow-privileged': true,
      'enable-priority-and-fairness': false,
    },
    'kube-controller-manager': {
      ...alone,
      'root-ca-file': at('api.crt'),
      controllers: CONTROLLERS,
      'node-monitor-grace-period': '20s',
    },
    'kube-scheduler': alone,
    kubelet: {
      kubeconfig,
      config: at('kubelet.json'),
      'root-dir': at('kubelet'),
      'cert-dir': at('kubelet-certificates'),
      'hostname-override': NODE_NAME,
      'node-ip': NODE_ADDRESS,
    },
    'kube-proxy': {
      kubeconfig,
      'hostname-override': NODE_NAME,
      'cluster-cidr': POD_RANGE,
      'conntrack-max-per-core': 0,
      'oom-score-adj': 0,
    },
  };
  return {
    containerd: ['containerd', '--config', at('containerd.toml')],
    ...Object.fromEntries(
      Object.entries(lines).map(([name, values]) => [name, [program(name), ...flags(values)]]),
    ),
  };
}
