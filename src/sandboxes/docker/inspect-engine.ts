import { release } from 'node:os';
import type Docker from 'dockerode';
import type { EngineAddress, EngineLocation } from '../../config/docker-engine.js';
import type { Isolation } from '../../request/environment.js';
import { messageOf } from '../../shared/errors.js';
import { blocker, type Problem } from '../diagnosis.js';
import { chooseApiVersion, connect } from './engine.js';

const ANSWER_WITHIN_MS = 10_000;

export type DockerSettings = EngineLocation & {
  stateFolder: string;
  image: string;
  /** Must have a static BusyBox in /bin. */
  helperImage: string;
  /** Must have Node on its PATH. */
  relayImage: string;
  runtime?: string;
  /** The isolation level that the operator declares for the runtime. */
  isolation: Isolation;
  maxOutputMb: number;
};

/** A Docker engine that can enforce all of Writ's limits. */
export interface Engine {
  docker: Docker;
  address: EngineAddress;
  version: string;
  kernel: string;
  runtime: string;
  cpus: number;
  /** Whether the engine's containers seem to run on the worker's own kernel, and so could share a Unix socket with it. */
  isLocal: boolean;
  cgroup: 'cgroup-v1' | 'cgroup-v2';
}

/** Connects to the Docker engine, or returns the problem that makes the engine unusable. */
export async function inspectEngine(settings: DockerSettings): Promise<Engine | Problem> {
  if (!('host' in settings)) {
    return blocker(
      settings.whyNoEngine,
      'Choose another Docker endpoint, or name one under sandbox.docker.host in writ.yaml; `ssh -L` can forward a remote socket',
    );
  }
  const address: EngineAddress = { host: settings.host, certPath: settings.certPath };
  let info: Awaited<ReturnType<Docker['info']>>;
  try {
    address.apiVersion = chooseApiVersion(await connect(address, ANSWER_WITHIN_MS).version());
    info = await connect(address, ANSWER_WITHIN_MS).info();
  } catch (error) {
    return noAnswer(address, error);
  }
  const runtime: string = settings.runtime ?? info.DefaultRuntime;
  if (!Object.hasOwn(info.Runtimes ?? {}, runtime)) {
    return blocker(
      `the Docker engine has no runtime "${runtime}"`,
      "Register it under runtimes in the engine's daemon.json, or correct sandbox.docker.runtime",
    );
  }
  // Check each feature now: an engine that lacks one accepts the setting and silently ignores it.
  const offered = {
    'memory limits': info.MemoryLimit,
    'process limits': info.PidsLimit,
    'CPU limits': info.CpuCfsQuota,
    seccomp: info.SecurityOptions?.some((option: string) => /^name=seccomp(?!.*unconfined)/.test(option)),
  };
  const lacking = Object.entries(offered).flatMap(([name, present]) => (present ? [] : [name]));
  if (lacking.length > 0) {
    return blocker(
      `the Docker engine cannot enforce ${lacking.join(', ')}`,
      'Use a Linux engine with seccomp on; for a rootless one, delegate the cpu, memory and pids controllers',
    );
  }
  return {
    docker: connect(address),
    address,
    version: info.ServerVersion,
    kernel: info.KernelVersion,
    runtime,
    cpus: info.NCPU,
    isLocal: address.host.startsWith('unix:') && info.KernelVersion === release(),
    cgroup: info.CgroupVersion === '2' ? 'cgroup-v2' : 'cgroup-v1',
  };
}

export function noAnswer({ host }: EngineAddress, error: unknown): Problem {
  return blocker(
    `no Docker engine answers at ${host} (${messageOf(error)})`,
    'Start Docker, or name another engine under sandbox.docker.host in writ.yaml',
  );
}
