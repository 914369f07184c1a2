// Inputs that a careless implementation would spend minutes on. Tests check their results, and the benchmark their cost to others.

import { files, shell, workspace } from './stack.js';

export const DASHED_NAME = 'a-'.repeat(120);
export const BACKTRACKS = '^(a+)+$';
/** What `BACKTRACKS` nearly matches. */
export const NEAR_MISS = `${'a'.repeat(60)}!`;

export const checking = (probe, expect, more) => ({
  actionType: 'verify',
  actionPayload: {},
  expectedEvidence: [{ probe, expect, ...more }],
});

export const dashedGlob = () =>
  shell(`touch ${DASHED_NAME} a-b-c-d-e-f.log`, { artifacts: ['**/*-*-*-*-*-*.log'] });

export const backtrackingMatch = () =>
  checking(shell(`printf '${NEAR_MISS}'`), { '$.stdout.text': { matches: BACKTRACKS } });

/** The hunk fits at every line of the file, but for its own last line. */
export const unfittingPatch = () =>
  files(
    {
      op: 'patch',
      path: 'f',
      content: `--- a/f\n+++ b/f\n@@ -1,20001 +1,20001 @@\n${' a\n'.repeat(20_000)}-b\n+c\n`,
    },
    workspace({ f: 'a\n'.repeat(500_000) }),
  );

export const manyFiles = (count) =>
  shell(
    'ls | wc -l',
    workspace(Object.fromEntries(Array.from({ length: count }, (_, at) => [`f${at}`, '']))),
  );

/** Its target is to answer /list with `longList()`. */
export const wildcardOver = (origin, expectation = { gte: 0 }) =>
  checking({ actionType: 'http', actionPayload: { url: `${origin}/list` } }, { '$.body[*]': expectation });

export const longList = () => JSON.stringify(Array.from({ length: 200_000 }, (_, at) => at));

/**
 * Opens `count` connections through the proxy at once, reads `url` on each, and prints how many answers were 200.
 * `-k` spares curl reading its trust store for each, which would slow it down more than the proxy does.
 */
export const manyConnections = (url, count) =>
  [0, 1]
    .map(
      () =>
        `curl -sk -Z --parallel-immediate --parallel-max ${count / 2} -o '/tmp/answer' -w '%{http_code}\\n' '${url}?[1-${count / 2}]' 2>/dev/null >> codes &`,
    )
    .concat('wait; grep -c 200 codes')
    .join('\n');
