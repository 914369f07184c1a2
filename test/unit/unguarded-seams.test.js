import { expect, test } from 'vitest';
import { removals, replacementsFor, urlOf } from '../support/unguarded/removals.js';

// The drills themselves take minutes, so a renamed export should fail here first.
test.each(Object.keys(removals))('the exports that the unguarded %s drill replaces exist', async (drill) => {
  for (const replacement of replacementsFor(drill))
    expect(Object.keys(await import(urlOf(replacement)))).toContain(replacement.name);
});
