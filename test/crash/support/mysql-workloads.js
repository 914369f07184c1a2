import { mysqlPayment, startCutter, startMariadb } from '../../support/targets/mariadb.js';

/** Each kind has a target of its name. Only `mysql` has a commitTable, so nothing can settle a `mysql-bare` write. */
export const mysqlKinds = ['mysql', 'mysql-bare'];

/** An operation passes the points of `persist` only if it has rows to save. */
function paymentWithRows(target, id) {
  const request = mysqlPayment(target, id);
  request.actionPayload.query += ' RETURNING id';
  request.expectedEvidence[0].probe.actionPayload.params = ['{{$.rows[0].id}}'];
  return request;
}

/** Adds writes to MariaDB to the workloads of `startWorkloads`. */
export async function withMysql(world) {
  const db = await startMariadb();
  const cutter = await startCutter(db.port);
  const commitLosses = new Map();
  cutter.onSend = (chunk, sent) => {
    const id = chunk.includes('XA COMMIT') && [...commitLosses.keys()].find((one) => sent.includes(one));
    return id ? commitLosses.get(id).shift() : undefined;
  };
  const url = db.urlAt(cutter.address);
  const isMysql = (kind) => mysqlKinds.includes(kind);
  return {
    ...world,
    targets: {
      ...world.targets,
      mysql: { mysql: url, commitTable: 'writ_commits' },
      'mysql-bare': { mysql: url },
    },
    requestOf: (kind, id) => (isMysql(kind) ? paymentWithRows(kind, id) : world.requestOf(kind, id)),
    lose: (kind, id, what) =>
      isMysql(kind)
        ? commitLosses.set(id, [...(commitLosses.get(id) ?? []), what])
        : world.lose(kind, id, what),
    effectsOf: (kind, id) => (isMysql(kind) ? db.paymentsOf(id) : world.effectsOf(kind, id)),
    async stop() {
      for (const part of [world, cutter, db]) await part.stop();
    },
  };
}
