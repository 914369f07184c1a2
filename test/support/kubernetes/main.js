// Keeps a test cluster up while you develop: `node test/support/kubernetes/main.js --help`.

import { resolve } from 'node:path';
import { Command } from 'commander';
import { clusterObstacle, keptCluster, startCluster } from './cluster.js';
import { PREFIX } from './layout.js';

const cli = new Command('node test/support/kubernetes/main.js');

const current = () => keptCluster() ?? cli.error('No cluster: set WRIT_TEST_CLUSTER as `up` printed it.');

cli
  .command('up')
  .description('start a cluster, print the variables that select it, and run until Ctrl-C or `down`')
  .action(async () => {
    const obstacle = clusterObstacle();
    if (obstacle) cli.error(`A cluster ${obstacle}`);
    const { folder, kubeconfig } = await startCluster();
    console.log(`export WRIT_TEST_CLUSTER=${folder} KUBECONFIG=${kubeconfig} PATH=${PREFIX}/bin:$PATH`);
  });
cli
  .command('down')
  .description('stop the cluster and remove all of it')
  .action(() => current().stop());
cli
  .command('import <tar>')
  .description('load an image')
  .action((file) => current().importImage(resolve(file)));
cli
  .command('network')
  .description('set the switches of the NetworkPolicy plugin')
  .option('--enforced', 'enforce policies')
  .option('--no-enforced', 'ignore policies')
  .option('--node-reachable', 'let every pod reach its node')
  .option('--no-node-reachable', 'apply policies to the node too')
  .action((switches) => current().setNetwork(switches));
await cli.parseAsync();
