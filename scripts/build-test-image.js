// Builds the microVM image that the tests boot. setup.js runs this beside its other installs, when there is none.

import { buildImage } from '../dist/local/images/build.js';

const stop = new AbortController();
for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => stop.abort());

await buildImage(`${process.cwd()}/.tools/microvm`, 'default', { signal: stop.signal }).catch((error) => {
  console.error(`setup: the microVM's tests have no image. ${error.message}`);
  process.exitCode = 1;
});
