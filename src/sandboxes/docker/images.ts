import type Docker from 'dockerode';
import { messageOf, WritError } from '../../shared/errors.js';
import { formatBytes } from '../../shared/text.js';
import type { ProgressOptions } from '../sandbox-spec.js';
import { tolerate } from './engine.js';

interface PullEvent {
  id?: string;
  status?: string;
  error?: string;
  progressDetail?: { current?: number; total?: number };
}

/** Returns the image's details, after pulling the image if the engine does not have it. */
export async function ensureImage(
  docker: Docker,
  reference: string,
  progressOptions: ProgressOptions,
): Promise<Docker.ImageInspectInfo> {
  const image = docker.getImage(reference);
  const present = await image.inspect().catch(tolerate(404));
  if (present) return present;
  try {
    await pull(docker, reference, progressOptions);
  } catch (cause) {
    throw new WritError(
      'provision_failed',
      `Image ${reference} could not be pulled (${messageOf(cause).trim()}). Check its name, or pull it by hand if it needs a login.`,
      { cause },
    );
  }
  return image.inspect();
}

/** The registry's digest where there is one; an image made locally has only its id. */
export function digestOf({ RepoDigests, Id }: Docker.ImageInspectInfo): string {
  return RepoDigests?.[0]?.split('@')[1] ?? Id;
}

async function pull(docker: Docker, reference: string, { signal, progress }: ProgressOptions): Promise<void> {
  progress?.(`Pulling ${reference}`);
  const stream = await docker.pull(reference, { abortSignal: signal });
  const layers = new Map<string, { current: number; total: number }>();
  const sum = (field: 'current' | 'total'): string =>
    formatBytes([...layers.values()].reduce((bytes, layer) => bytes + layer[field], 0));
  const onEvent = ({ id, status, progressDetail: { current = 0, total } = {} }: PullEvent): void => {
    if (status !== 'Downloading' || !id || !total) return;
    layers.set(id, { current, total });
    progress?.(`Pulling ${reference}: ${sum('current')} of ${sum('total')}`);
  };
  const events = await new Promise<PullEvent[]>((resolve, reject) =>
    docker.modem.followProgress(stream, (error, all) => (error ? reject(error) : resolve(all)), onEvent),
  );
  // Look for an error among the events, since a pull that fails midway still answers 200.
  const failure = events.find((event) => event.error)?.error;
  if (failure) throw new Error(failure);
}
