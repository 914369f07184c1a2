import { z } from 'zod';
import { containerImages } from './container-images.js';
import { pathIn, section, timeLimit } from './fields.js';
import type { Home } from './home.js';

const objectName = z.string().regex(/^[a-z\d]([a-z\d.-]{0,251}[a-z\d])?$/, 'must be a Kubernetes name');
const share = z.number().gt(0).max(1);

const toleration = z.strictObject({
  key: z.string().optional(),
  operator: z.enum(['Equal', 'Exists']).optional(),
  value: z.string().optional(),
  effect: z.enum(['NoSchedule', 'PreferNoSchedule', 'NoExecute']).optional(),
  tolerationSeconds: z.int().optional(),
});

/** The schema of `sandbox.kubernetes` in writ.yaml. */
export function kubernetesSection(home: Home) {
  return section({
    kubeconfig: pathIn(home).optional(),
    namespace: objectName.optional(),
    runtimeClass: objectName.optional(),
    isolation: z.enum(['container', 'vm']).default('container'),
    ...containerImages,
    imagePullSecrets: z.array(objectName).default([]),
    nodeSelector: z.record(z.string(), z.string()).default({}),
    tolerations: z.array(toleration).default([]),
    requestShare: section({ cpu: share.default(1), memory: share.default(1), disk: share.default(1) }),
    acceptNodeAccess: z.boolean().default(false),
    warmPods: z.int().min(0).max(50).default(2),
    startTimeout: timeLimit.default(300_000),
    nodeTimeout: timeLimit.default(60_000),
  }).refine(({ isolation, runtimeClass }) => isolation !== 'vm' || runtimeClass !== undefined, {
    path: ['isolation'],
    message: 'can be vm only with a runtimeClass that starts virtual machines, such as Kata',
  });
}

export type KubernetesConfig = z.output<ReturnType<typeof kubernetesSection>>;
