// Node module hooks. A module named in removals.js is loaded as a wrapper that re-exports the original,
// with one export replaced.

import { replacementsFor, urlOf } from './removals.js';

const REMOVALS_URL = new URL('./removals.js', import.meta.url).href;

let drill;

export function initialize(name) {
  drill = name;
}

export function load(url, context, nextLoad) {
  const replacements = replacementsFor(drill);
  const index = replacements.findIndex((replacement) => urlOf(replacement) === url);
  if (index < 0) return nextLoad(url, context);
  const { name } = replacements[index];
  const original = JSON.stringify(`${url}?original`);
  const source = `
    import { replacementsFor } from ${JSON.stringify(REMOVALS_URL)};
    import * as original from ${original};
    export * from ${original};
    export const ${name} = replacementsFor(${JSON.stringify(drill)})[${index}].replace(original.${name}, original);`;
  return { format: 'module', source, shortCircuit: true };
}
