import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { policyRules } from './policy-rules.js';

const SOURCES = {
  pods: '/api/v1/pods',
  namespaces: '/api/v1/namespaces',
  policies: '/apis/networking.k8s.io/v1/networkpolicies',
};

/** Stands in for a network plugin that enforces NetworkPolicy, as Calico or Cilium does. Runs on the node. */
export class PolicyController {
  #api;
  #switches = { enforced: true, nodeReachable: false, holdNewPodsMs: 0 };
  /** The uid of the pod that has each address. */
  #owners = new Map();
  /** The addresses of new pods whose traffic is all dropped for now. */
  #held = new Set();
  #applied;
  #last = Promise.resolve();
  #waiting;

  constructor(api) {
    this.#api = api;
    for (const path of Object.values(SOURCES)) api.watch(path, () => this.#sync().catch(console.error));
  }

  set(switches) {
    Object.assign(this.#switches, switches);
    return this.#sync();
  }

  addPod(uid, address) {
    this.#owners.set(address, uid);
    const { holdNewPodsMs } = this.#switches;
    if (holdNewPodsMs > 0) {
      this.#held.add(address);
      setTimeout(() => {
        this.#held.delete(address);
        this.#sync().catch(console.error);
      }, holdNewPodsMs);
    }
    return this.#sync();
  }

  /** Resolves when the rules reflect all that the API held at the call. Calls made during one update share the next. */
  #sync() {
    this.#waiting ??= this.#last.then(() => {
      this.#waiting = undefined;
      return this.#update();
    });
    this.#last = this.#waiting.catch(() => {});
    return this.#waiting;
  }

  async #update() {
    const [pods, namespaces, policies] = await Promise.all(
      Object.values(SOURCES).map(async (path) => (await this.#api.get(path)).items),
    );
    const placed = [...this.#owners].flatMap(([address, uid]) =>
      pods.filter(({ metadata }) => metadata.uid === uid).map((pod) => ({ ...pod, address })),
    );
    const rules = policyRules({
      ...this.#switches,
      held: [...this.#held],
      pods: placed,
      namespaces,
      policies,
    });
    if (rules === this.#applied) return;
    writeFileSync('/run/policies.nft', rules);
    execFileSync('nft', ['-f', '/run/policies.nft']);
    this.#applied = rules;
  }
}
