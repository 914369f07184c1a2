import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

/** Where `npm run setup -- --for-tests` puts Kubernetes, etcd, Helm and the CNI plugins. */
export const PREFIX = fileURLToPath(new URL('../../../.tools/kubernetes', import.meta.url));
export const program = (name) => join(PREFIX, 'bin', name);
export const CHART = fileURLToPath(new URL('../../../deploy/helm/writ', import.meta.url));

// These addresses exist only in the cluster's own network namespace, so every cluster uses the same ones.
export const NODE_ADDRESS = '10.99.0.1';
/** The node's address on each pod's own link. */
export const POD_GATEWAY = '10.244.0.1';
export const POD_RANGE = '10.244.0.0/16';
export const SERVICE_RANGE = '10.96.0.0/16';
export const API_SERVICE_ADDRESS = '10.96.0.1';
// Network policies treat these three as other machines, as on a managed cluster.
export const OUTSIDE_ADDRESS = '10.98.0.1';
export const API_ADDRESS = '10.98.0.2';
export const DNS_ADDRESS = '10.98.0.3';

export const API_PORT = 6443;
export const NODE_NAME = 'node-1';
export const PAUSE_IMAGE = 'writ-test/pause:1';
/** A RuntimeClass that exists. Its handler has the same name, and is runc again. */
export const RUNTIME_CLASS = 'other-runc';
/** A runtime class whose containers cannot use Landlock, as on an old kernel. */
export const NO_LANDLOCK_CLASS = 'no-landlock';
