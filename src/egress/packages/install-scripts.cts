// Loaded into each Node process of a sandbox whose install scripts are off, for the two cases that no setting of a
// package manager can express. It has no part in networking.

import process = require('node:process');

/**
 * Turns `ignore-scripts` off for `npm test` and the like. Writ sets the option to skip install scripts, but
 * it also skips the project's own `pretest`, which could make a failing run pass.
 */
function keepOwnScripts(): void {
  const [, program, ...args] = process.argv;
  const takesValue = /^(-w|--workspace|-C|--prefix|--loglevel)$/;
  const command = args.find((word, at) => !word.startsWith('-') && !args[at - 1]?.match(takesValue));
  const runsOwnScript =
    program?.match(/\/npm(-cli\.js)?$/) && command?.match(/^(run|run-script|t|tst|test|start|stop|restart)$/);
  // An install inside such a script is a new process, where the option is turned on again.
  if (runsOwnScript) delete process.env.npm_config_ignore_scripts;
  else process.env.npm_config_ignore_scripts ??= 'true';
}

/**
 * Yarn 1 obeys only YARN_IGNORE_SCRIPTS, Yarn 3 fails on that variable, and one command may start either version.
 * The variable is set on the prototype of `process.env`, where only Yarn 1 reads it.
 */
function stopScriptsOfYarn1(): void {
  if (!process.argv[1]?.match(/\/(yarn|corepack)[^/]*$/)) return;
  delete process.env.YARN_IGNORE_SCRIPTS;
  Object.setPrototypeOf(process.env, { YARN_IGNORE_SCRIPTS: 'true' });
}

if (process.env.WRIT_INSTALL_SCRIPTS === 'off') {
  keepOwnScripts();
  stopScriptsOfYarn1();
}
