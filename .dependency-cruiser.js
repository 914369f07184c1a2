/** The folders of src/, from the top down. Each may import only those below it. */
const layers = [
  'cli',
  'client',
  'local',
  'workers',
  'console',
  'gateway',
  'policy',
  'workflows',
  'activities',
  'operation',
  'channels',
  'environments',
  'scheduling',
  'egress',
  'sandboxes',
  'config',
  'stores',
  'request',
  'shared',
  'guest',
];

/** An action type's declaration is a contract, like the code in shared/, so any layer may import it. */
const DECLARATIONS =
  '^src/channels/(actions|action-types|define-action|[^/]+-fields|[^/]+/action[^/]*)\\.ts$';

const folders = (names) => `^src/(${names.join('|')})/`;
const rule = (name, from, to) => ({ name, severity: 'error', from, to });
const AT_RUN_TIME = { dependencyTypesNot: ['type-only'] };

export default {
  forbidden: [
    rule('every-folder-is-a-layer', { path: '^src/', pathNot: folders(layers) }, {}),
    ...layers.slice(1).map((folder, index) =>
      rule(
        `layer-${folder}`,
        { path: folders([folder]) },
        {
          path: folders(layers.slice(0, index + 1)),
          ...(!['shared', 'guest'].includes(folder) && { pathNot: DECLARATIONS }),
        },
      ),
    ),
    rule(
      'guest-needs-only-node',
      { path: folders(['guest']) },
      { pathNot: '^src/', dependencyTypesNot: ['core', 'type-only'] },
    ),
    rule('no-cycles', { path: '^src/' }, { circular: true }),
    rule(
      'declarations-import-only-shared',
      { path: DECLARATIONS },
      { path: '^src/', pathNot: [DECLARATIONS, folders(['shared'])] },
    ),
    rule(
      'client-imports-only-contracts',
      { path: folders(['client']) },
      { path: '^src/', pathNot: [DECLARATIONS, folders(['client', 'request', 'shared'])] },
    ),
    rule(
      'client-needs-only-fetch',
      { path: '^src/client/', pathNot: '^src/client/adapters/' },
      // `#local-folder` resolves to Node code only on Node.
      { pathNot: ['^src/', 'local-folder'] },
    ),
    rule(
      'gateway-and-policy-run-no-action',
      { path: folders(['console', 'gateway', 'policy']) },
      {
        path: folders(['activities', 'operation', 'channels', 'environments', 'egress', 'sandboxes']),
        pathNot: DECLARATIONS,
      },
    ),
    rule(
      'workflows-import-only-types',
      { path: folders(['workflows']) },
      { path: '^src/', pathNot: folders(['workflows', 'shared']), ...AT_RUN_TIME },
    ),
    rule(
      'nothing-below-activities-knows-temporal',
      { path: folders(layers.slice(layers.indexOf('operation'))), pathNot: 'history-codec' },
      { path: '@temporalio' },
    ),
    rule(
      'contracts-do-no-io',
      { path: [DECLARATIONS, folders(['request', 'shared'])] },
      { path: '^(node:)?(fs|net|http|https|child_process)(/|$)' },
    ),
  ],
  options: {
    doNotFollow: { path: 'node_modules' },
    tsPreCompilationDeps: true,
    tsConfig: { fileName: 'tsconfig.json' },
    enhancedResolveOptions: {
      exportsFields: ['exports'],
      conditionNames: ['import', 'require', 'node', 'default'],
    },
  },
};
