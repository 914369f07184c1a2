/** What each folder of src/ may import, beside itself and shared/. */
const mayImport = {
  cli: ['client', 'workers'],
  client: [],
  workers: ['gateway', 'policy', 'workflows', 'activities', 'stores'],
  gateway: ['stores'],
  policy: ['stores'],
  workflows: ['activities'],
  activities: ['stores'],
  stores: [],
  shared: [],
};

const rule = (name, from, to) => ({ name, severity: 'error', from, to });

export default {
  forbidden: [
    ...Object.entries(mayImport).map(([folder, others]) =>
      rule(
        `layer-${folder}`,
        { path: `^src/${folder}/` },
        { path: '^src/', pathNot: `^src/(${[folder, 'shared', ...others].join('|')})/` },
      ),
    ),
    rule(
      'workflows-take-only-types-from-activities',
      { path: '^src/workflows/' },
      { path: '^src/activities/', dependencyTypesNot: ['type-only'] },
    ),
    rule(
      'channels-and-providers-know-no-temporal',
      { path: '^src/activities/(channels|egress|sandboxes)/' },
      { path: '@temporalio' },
    ),
    rule(
      'shared-does-no-io',
      { path: '^src/shared/' },
      { path: '^(node:)?(fs|net|http|https|child_process)(/|$)' },
    ),
    rule(
      'client-needs-only-fetch',
      { path: '^src/client/', pathNot: '^src/client/adapters/' },
      { pathNot: '^src/' },
    ),
    rule('no-cycles', { path: '^src/' }, { circular: true, viaOnly: { dependencyTypesNot: ['type-only'] } }),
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
