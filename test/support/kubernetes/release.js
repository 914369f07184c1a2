import { rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { startTemporal } from '../cluster.js';
import { HELPER_IMAGE, IMAGE } from '../docker-engine.js';
import { layerFromFiles, saveImages } from '../images/archive.js';
import { writImage } from '../images/writ.js';
import { writeNextRelease } from '../next-release.js';
import { startSeaweed } from '../seaweed.js';
import { Stack } from '../stack.js';
import { startPostgres } from '../targets/postgres.js';
import { startCluster } from './cluster.js';
import { CHART, OUTSIDE_ADDRESS } from './layout.js';

/** The tag of an image with a newer ledger format and other workflows. */
export const NEXT_TAG = 'next';

const SMALL = { resources: { requests: { cpu: '10m', memory: '64Mi' } } };

async function loadImages(cluster) {
  const image = await writImage();
  const inputs = [image.layers.at(-1).digest, writeNextRelease.toString()];
  const layer = await layerFromFiles('next-release', inputs, (root) =>
    writeNextRelease(join(root, 'opt/writ'), { migration: true, workflows: true }),
  );
  const file = join(cluster.folder, 'writ.tar');
  await saveImages(file, [image, { ...image, name: `writ:${NEXT_TAG}`, layers: [...image.layers, layer] }]);
  await cluster.importImage(file);
  rmSync(file);
}

/**
 * The chart, installed as docs/helm.md says on a cluster of its own, with its services outside that cluster. It is
 * driven like a Stack, through its gateways' Service.
 */
export class Release extends Stack {
  #stops = [];

  /** `configure` gets the release before the install, and returns more of writ.yaml. */
  static async install(configure) {
    const release = new Release();
    await release.#install(configure).catch(async (error) => {
      const logs = await release.logs().catch(() => '');
      await release.stop();
      throw new Error(`${error.message}\n${logs}`, { cause: error });
    });
    return release;
  }

  async #install(configure) {
    this.cluster = await startCluster({ images: [IMAGE, HELPER_IMAGE] });
    this.#stops.push(() => this.cluster.stop());
    await loadImages(this.cluster);
    await this.cluster.addVolumes(2);
    this.postgres = await startPostgres();
    this.#stops.push(this.postgres.stop);
    const s3 = await startSeaweed();
    this.#stops.push(s3.remove);
    const temporal = await startTemporal();
    this.#stops.push(temporal.stop);

    await this.cluster.createNamespace('writ');
    const [keys, variables] = [join(this.folder, 'keys'), join(this.folder, 'writ.env')];
    await this.cli(['key', 'generate', keys]);
    const { credentials, endpoint, ...bucket } = s3.settings;
    writeFileSync(
      variables,
      `LEDGER_URL=${this.postgres.urlAt(await this.expose(this.postgres.port))}
AWS_ACCESS_KEY_ID=${credentials.accessKeyId}
AWS_SECRET_ACCESS_KEY=${credentials.secretAccessKey}
AWS_EC2_METADATA_DISABLED=true
`,
    );
    await this.kubectl('create', 'secret', 'generic', 'writ-keys', `--from-file=${keys}`);
    await this.kubectl('create', 'secret', 'generic', 'writ-env', `--from-env-file=${variables}`);
    const requestShare = { cpu: 0.02, memory: 0.05, disk: 0.01 };
    const config = {
      temporal: { ...temporal.settings, address: await this.expose(temporal.port) },
      artifacts: {
        s3: { ...bucket, endpoint: `http://${await this.expose(Number(new URL(endpoint).port))}` },
      },
      sandbox: { kubernetes: { image: IMAGE, helperImage: HELPER_IMAGE, relayImage: IMAGE, requestShare } },
      ...(await configure(this)),
    };
    const image = { repository: 'writ', tag: 'test' };
    writeFileSync(
      this.#valuesFile,
      JSON.stringify({ image, config, gateway: SMALL, control: SMALL, host: SMALL }),
    );
    await this.#deploy('install');

    const gateway = await this.cluster.forward((await this.get('service', 'writ')).spec.clusterIP, 8080);
    this.#stops.push(gateway.close);
    const token = (
      await this.kubectl('exec', 'deployment/writ-gateway', '--', 'writ', 'token', 'owner')
    ).trim();
    this.status = { url: `http://127.0.0.1:${gateway.port}`, token };
    this.client = this.clientWith(token);
    Object.assign(this.env, { WRIT_URL: this.status.url, WRIT_TOKEN: token });
  }

  get #valuesFile() {
    return join(this.folder, 'values.json');
  }

  #deploy(command, ...args) {
    return this.helm(command, 'writ', CHART, '-f', this.#valuesFile, '--wait', '--timeout=10m', ...args);
  }

  /** Resolves when every pod has been replaced. `settings` are those of `--set`. */
  upgrade(...settings) {
    return this.#deploy('upgrade', ...settings.flatMap((one) => ['--set', one]));
  }

  /** The `host:port` at which pods reach a port of this machine's loopback. */
  async expose(port) {
    this.#stops.push((await this.cluster.expose(port)).close);
    return `${OUTSIDE_ADDRESS}:${port}`;
  }

  helm(...args) {
    return this.cluster.helm('-n', 'writ', ...args);
  }

  kubectl(...args) {
    return this.cluster.kubectl('-n', 'writ', ...args);
  }

  get(...args) {
    return this.cluster.get('-n', 'writ', ...args);
  }

  logs() {
    return this.kubectl(
      'logs',
      '-l',
      'app.kubernetes.io/component',
      '--prefix',
      '--tail=10',
      '--ignore-errors',
    );
  }

  async stop() {
    for (const stop of this.#stops.reverse()) await stop();
    rmSync(this.folder, { recursive: true, force: true });
  }
}
