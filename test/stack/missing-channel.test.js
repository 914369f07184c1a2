import { expect, test } from 'vitest';
import { startSite } from '../support/network/sites.js';
import { useStack } from '../support/setups.js';
import { useServer } from '../support/targets/index.js';
import { mcpAction } from '../support/targets/tracker.js';

const moduleOf = (source) => `data:text/javascript,${encodeURIComponent(source)}`;
/** Hides one file from Node, as a damaged install would. */
const hooks = moduleOf(
  `export const resolve = (name, context, next) =>
    next(context.parentURL?.endsWith("/channels/mcp/channel.js") && name === "./remote.js" ? "./gone.js" : name);`,
);
const register = moduleOf(`import { register } from "node:module"; register(${JSON.stringify(hooks)});`);

const tracker = useServer(() => startSite({ routes: {} }));
const stack = useStack(() => ({
  config: { targets: { tracker: { mcp: 'http://tracker.test/mcp', connectTo: tracker.address } } },
  env: { NODE_OPTIONS: `--import=${register}` },
}));

test('an action whose channel cannot be imported fails with no effect', async () => {
  expect(await stack().execute(mcpAction('tracker', 'create_issue', {}))).toMatchObject({
    status: 'failed',
    effect: 'none',
    error: { code: 'internal', message: expect.stringMatching(/gone\.js.*Reinstall Writ/) },
  });
  expect(tracker.seen).toEqual([]);
});
