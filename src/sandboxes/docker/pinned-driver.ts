import { existsSync, mkdirSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import type { EngineAddress } from '../../config/docker-engine.js';
import { defaultAddress } from '../../config/docker-engine.js';
import type { Manifest } from '../../shared/record.js';
import { readState, writeState } from '../../stores/private-file.js';
import type { ProgressOptions, SandboxSpec } from '../sandbox-spec.js';
import type { DockerSettings } from './inspect-engine.js';
import { UpgradedDockerDriver } from './upgraded-driver.js';

const recordIn = (stateFolder: string): string => join(stateFolder, 'engine.json');

/**
 * A Docker driver that keeps using the same engine while it has sandboxes there, even after `docker context
 * use` selects another.
 */
export class PinnedDockerDriver extends UpgradedDockerDriver {
  readonly #settings: DockerSettings;
  #isRecorded = false;

  constructor(given: DockerSettings) {
    const settings = withPinnedEngine(given);
    super(settings);
    this.#settings = settings;
  }

  /**
   * The engine is recorded here and not in the constructor, because `writ doctor` also opens a driver, perhaps in
   * another context.
   */
  override async create(id: string, spec: SandboxSpec, progressOptions: ProgressOptions): Promise<Manifest> {
    if (!this.#isRecorded && 'host' in this.#settings) {
      const { stateFolder, host, certPath } = this.#settings;
      mkdirSync(stateFolder, { recursive: true, mode: 0o700 });
      writeState(recordIn(stateFolder), { host, certPath });
      this.#isRecorded = true;
    }
    return super.create(id, spec, progressOptions);
  }
}

/** Replaces the engine of Docker's current context by the recorded engine, if any sandboxes exist. */
export function withPinnedEngine(settings: DockerSettings): DockerSettings {
  const live = join(settings.stateFolder, 'live');
  if (!settings.followsContext || !existsSync(live) || readdirSync(live).length === 0) return settings;
  // Without a record, the sandboxes come from an earlier release, which always used the default engine.
  const { host, certPath } = readState<EngineAddress>(recordIn(settings.stateFolder)) ?? defaultAddress();
  return { ...settings, host, certPath };
}
