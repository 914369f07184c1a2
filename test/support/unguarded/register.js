// Removes one drill's guard from the `writ` command and the worker that it starts.
// usage: NODE_OPTIONS=--import=file://.../register.js?drill=NAME writ drill NAME

import { register } from 'node:module';
import { isMainThread } from 'node:worker_threads';

if (isMainThread && /\/(cli\/main|worker-main)\.js$/.test(process.argv[1]))
  register('./hooks.js', import.meta.url, { data: new URL(import.meta.url).searchParams.get('drill') });
