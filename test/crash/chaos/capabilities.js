import { httpAction } from '../../support/targets/shop.js';
import { kindsByCaller, TIMEOUT_MS } from './plan.js';

function capabilityOf({ target, hasBusinessKey }) {
  const origin = `http://${target}.test`;
  const hasLookup = target === 'settled';
  // Two orders may share a `ref`, so the lookup picks the one of its own operation.
  const lookup = {
    probe: httpAction(`${origin}/orders?ref={{input.ref}}`),
    find: { in: '$.body.data[*]', where: { '$.call': '{{operationId}}' } },
    absent: { '$.body.has_more': false },
  };
  return {
    key: hasBusinessKey ? '{{input.ref}}' : undefined,
    input: { required: ['ref'], properties: { ref: { type: 'string' } } },
    action: httpAction(`${origin}/orders`, {
      method: 'POST',
      json: { ref: '{{input.ref}}', ...(hasLookup && { call: '{{operationId}}' }) },
    }),
    timeoutMs: TIMEOUT_MS,
    expectedEvidence: [
      {
        name: 'the order is paid',
        probe: httpAction(`${origin}/orders/{{$.body.id}}`),
        expect: { '$.body.state': 'paid', '$.body.ref': '{{input.ref}}' },
        // A probe may meet a fault too.
        withinMs: 20_000,
      },
    ],
    recovery: hasLookup ? { lookup } : {},
  };
}

/** One capability for each kind of MCP call. Each places an order. */
export const capabilities = Object.fromEntries(
  kindsByCaller.mcp.map((kind) => [kind.name, capabilityOf(kind)]),
);
