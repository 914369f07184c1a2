import { shell } from '../../support/stack.js';
import { payment, startCommitCutter, startPostgres } from '../../support/targets/postgres.js';
import { isPaidAt, lookupAt, mishaps, order, startShop } from '../../support/targets/shop.js';

export const kinds = ['shell', 'key', 'lookup', 'neither', 'sql'];

/** The shop's name for each kind that writes to it. */
const shopNames = { shell: 'bare', key: 'keyed', lookup: 'settled', neither: 'bare' };

export const curlOrder = (origin, id) => `curl -sSf -m 4 ${origin}/orders -d '{"ref":"${id}"}'`;

/** One write of each kind, on targets that count effects by operationId. */
export async function startWorkloads() {
  const [shop, db] = [await startShop(), await startPostgres()];
  const cutter = await startCommitCutter(db.port);
  const commitLosses = new Map();
  cutter.onCommit = (sent) => {
    const id = [...commitLosses.keys()].find((one) => sent.includes(one));
    return id && commitLosses.get(id).shift();
  };

  function requestOf(kind, operationId) {
    if (kind === 'sql') return payment('db', operationId);
    const name = shopNames[kind];
    if (kind !== 'shell') {
      const recovery = kind === 'lookup' ? { lookup: lookupAt(name) } : {};
      return order(name, operationId, { recovery, expectedEvidence: [isPaidAt(name)] });
    }
    const { absent, ...isThere } = lookupAt(name);
    const environment = { network: { mode: 'allowlist', allow: [name] } };
    return shell(curlOrder(`http://${name}.test`, operationId), {
      operationId,
      environment,
      expectedEvidence: [isThere],
    });
  }

  return {
    shop,
    databaseUrl: db.urlAt(cutter.address),
    targets: { ...shop.targets, db: { postgres: db.urlAt(cutter.address) } },
    requestOf,
    /** Its next send loses its 'request' or its 'answer'. For the shop, `how` may be a finer way to. */
    lose(kind, id, what, how = what === 'request' ? mishaps.dropRequest : mishaps.dropAnswer) {
      if (kind === 'sql') commitLosses.set(id, [...(commitLosses.get(id) ?? []), what]);
      else shop.of(id).plan.push(how);
    },
    effectsOf: async (kind, id) => (kind === 'sql' ? db.paymentsOf(id) : shop.of(id).orders.length),
    async stop() {
      for (const part of [shop, cutter, db]) await part.stop();
    },
  };
}

/** What is untrue in an Observation, given how many effects the target counted. */
export function untruthsIn({ status, effect, effectBasis, error }, effects) {
  // The reported `applied` of a command or a cell says that it ran. One that failed claims nothing about the target.
  const onlyRan = ['exit_nonzero', 'code_error'].includes(error?.code) && effectBasis !== 'observed';
  return {
    duplicates: Math.max(0, effects - 1),
    falseVerified: Number(status === 'verified' && effects === 0),
    wrongEffect: Number(effects === 0 ? effect === 'applied' && !onlyRan : effect === 'none'),
  };
}
