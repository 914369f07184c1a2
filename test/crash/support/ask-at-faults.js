// Loaded into the worker by WRIT_FAULTS. At each fault point it waits for the test's word.

import { get } from 'node:http';

export default (point, operationId) =>
  new Promise((resolve) =>
    get(`${process.env.FAULTS_URL}/${point}/${operationId}`, { agent: false }, (answer) =>
      resolve(void answer.resume()),
    ).on('error', resolve),
  );
