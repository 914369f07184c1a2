import { z } from 'zod';
import {
  capabilitiesWritingTo,
  listingOfTarget,
  testRequestOf,
  toolsOfTarget,
} from '../../request/tools/describe-target.js';
import { choiceOf, hasTools, type ToolTarget } from '../../request/tools/settings.js';
import { WritError } from '../../shared/errors.js';
import { ownValue } from '../../shared/json.js';
import type { Target } from '../../shared/network/targets.js';
import type { TargetDetails, TargetTools } from '../../shared/tools.js';
import { actorOf } from '../../stores/ledger/access/tokens.js';
import { requireOpenTenant, requireRole } from '../auth.js';
import { jsonBody } from '../body.js';
import type { Services } from '../context.js';
import { Router } from '../router.js';

const acceptance = z.strictObject({
  pins: z.record(z.string(), z.string()).describe("The hash of each held definition, by its tool's name"),
});

const NO_TOOLS: TargetTools = { tools: [], held: [], skipped: [], warnings: [] };

function targetNamed({ settings: { targets } }: Services, name: string): Target {
  const target = ownValue(targets, name);
  if (target) return target;
  const known = Object.keys(targets).join(', ') || 'none';
  throw new WritError(
    'not_found',
    `There is no target "${name}" (there are: ${known}). Add it to writ.yaml, and run \`writ up\`.`,
  );
}

/** An OpenAPI document is read now. An MCP target's tools are those of its last `mcp` action with `list`. */
async function toolsOf(
  services: Services,
  tenant: string,
  name: string,
  target: ToolTarget,
): Promise<TargetTools> {
  const { ledger, settings } = services;
  const owner = { tenant, target: name };
  const document = target.kind === 'http' ? await services.readOpenApi(target) : undefined;
  if (document) await ledger.toolPins.record(owner, document.tools);
  const isChosen = choiceOf(target);
  return {
    ...toolsOfTarget(name, target, await ledger.toolPins.list(owner), settings.repeatWindowMs),
    skipped: document?.skipped.filter((tool) => isChosen(tool.name)) ?? [],
  };
}

export const targetRoutes = new Router()
  .add(
    {
      operationId: 'listTargets',
      method: 'get',
      path: '/v1/targets',
      summary: "List the operator's targets",
      middleware: [requireRole('runtime')],
      responses: { 200: 'Object' },
    },
    (context, { services: { settings } }) =>
      context.json({
        targets: Object.entries(settings.targets).map(([name, target]) => listingOfTarget(name, target)),
      }),
  )
  .add(
    {
      operationId: 'getTarget',
      method: 'get',
      path: '/v1/targets/{name}',
      summary: 'Read a target, with its pinned and held tools',
      middleware: [requireRole('runtime'), requireOpenTenant],
      responses: { 200: 'Object' },
    },
    async (context, { services, params: { name } }) => {
      const target = targetNamed(services, name);
      const details: TargetDetails = {
        ...listingOfTarget(name, target),
        ...(hasTools(target) ? await toolsOf(services, context.var.caller.tenant, name, target) : NO_TOOLS),
        capabilities: capabilitiesWritingTo(name, services.settings),
        testRequest: testRequestOf(name, target),
      };
      return context.json(details as object);
    },
  )
  .add(
    {
      operationId: 'acceptTools',
      method: 'post',
      path: '/v1/targets/{name}/accept',
      summary: 'Pin the definitions of tools that are held back',
      middleware: [requireRole('admin'), requireOpenTenant],
      body: jsonBody('Acceptance', acceptance),
      responses: { 200: 'Object' },
    },
    async (context, { services, params: { name }, readBody }) => {
      targetNamed(services, name);
      const { caller } = context.var;
      const { pins } = await readBody();
      await services.ledger.toolPins.accept({ tenant: caller.tenant, target: name }, pins, actorOf(caller));
      return context.json({ accepted: Object.keys(pins) });
    },
  );
