// Loaded into the worker by WRIT_FAULTS. The first release of the operation `stubborn` fails.

let hasFailed = false;

export default async (point, operationId) => {
  if (hasFailed || point !== 'release.before-destroy' || operationId !== 'stubborn') return;
  hasFailed = true;
  throw new Error('The sandbox would not go');
};
