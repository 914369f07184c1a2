import { createHash } from 'node:crypto';
import { existsSync, readFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { join, resolve } from 'node:path';
import { z } from 'zod';
import { messageOf } from '../shared/errors.js';

export interface EngineAddress {
  /** unix:///path or tcp://host:port */
  host: string;
  /** A folder with any of ca.pem, cert.pem and key.pem. Setting this turns TLS on. */
  certPath?: string;
  apiVersion?: string;
}

const cliConfig = z.object({ currentContext: z.string().optional() });
const contextMetadata = z.object({
  Endpoints: z.object({ docker: z.object({ Host: z.string(), SkipTLSVerify: z.boolean().optional() }) }),
});

/**
 * The Docker engine's address, or why Writ cannot use it. That is not an error in the configuration, since
 * sandboxes may come from another provider.
 */
export type EngineLocation = (EngineAddress | { whyNoEngine: string }) & {
  /** Neither writ.yaml nor DOCKER_HOST names the engine, so `docker context use` changes it. */
  followsContext?: boolean;
};

/** The engine that writ.yaml names, or else the one that the `docker` command would use. */
export function locateEngine(configured: Partial<EngineAddress>): EngineLocation {
  const followsContext = !configured.host && !process.env.DOCKER_HOST;
  try {
    return { ...findAddress(configured, process.env), followsContext };
  } catch (error) {
    return { whyNoEngine: messageOf(error), followsContext };
  }
}

function findAddress(configured: Partial<EngineAddress>, env: NodeJS.ProcessEnv): EngineAddress {
  const folder = resolve(env.DOCKER_CONFIG || join(homedir(), '.docker'));
  const certPath = configured.certPath ?? (env.DOCKER_CERT_PATH ? resolve(env.DOCKER_CERT_PATH) : undefined);
  if (configured.host) return { host: configured.host, certPath };
  if (env.DOCKER_HOST) {
    const wantsTls = env.DOCKER_TLS_VERIFY || env.DOCKER_TLS;
    return addressOf('DOCKER_HOST', env.DOCKER_HOST, certPath ?? (wantsTls ? folder : undefined));
  }
  const context = env.DOCKER_CONTEXT || readJson(join(folder, 'config.json'), cliConfig)?.currentContext;
  if (context && context !== 'default') return addressOfContext(context, folder, configured.certPath);
  return defaultAddress();
}

export function defaultAddress(): EngineAddress {
  const desktop = join(homedir(), '.docker', 'run', 'docker.sock');
  return { host: `unix://${existsSync(desktop) ? desktop : '/var/run/docker.sock'}` };
}

function addressOfContext(name: string, folder: string, certPath?: string): EngineAddress {
  const source = `the Docker context "${name}"`;
  const id = createHash('sha256').update(name).digest('hex');
  const metadata = readJson(join(folder, 'contexts', 'meta', id, 'meta.json'), contextMetadata);
  if (!metadata) throw new Error(`${source} does not exist in ${folder}`);
  const { Host, SkipTLSVerify } = metadata.Endpoints.docker;
  if (SkipTLSVerify && !Host.startsWith('unix:'))
    throw new Error(`${source} has skip-tls-verify, and Writ always verifies an engine's certificate`);
  const tlsFolder = join(folder, 'contexts', 'tls', id, 'docker');
  return addressOf(source, Host, certPath ?? (existsSync(tlsFolder) ? tlsFolder : undefined));
}

/** Parses an engine's endpoint. As with the `docker` command, `tcp://` and the port are optional. */
function addressOf(source: string, endpoint: string, certPath?: string): EngineAddress {
  if (/^unix:\/\/\/./.test(endpoint)) return { host: endpoint };
  const [, name, port = certPath ? 2376 : 2375] =
    /^(?:tcp:\/\/)?([\w.-]+|\[[\da-f:]+\])(?::(\d+))?\/?$/i.exec(endpoint) ?? [];
  if (name) return { host: `tcp://${name}:${port}`, certPath };
  const shown = endpoint.replace(/\/\/.*@/, '//');
  throw new Error(
    `${source} names ${shown}, and Writ reaches an engine only at unix:///path or tcp://host:port`,
  );
}

function readJson<Data>(file: string, schema: z.ZodType<Data>): Data | undefined {
  if (!existsSync(file)) return undefined;
  try {
    return schema.parse(JSON.parse(readFileSync(file, 'utf8').trim() || '{}'));
  } catch (error) {
    // Leave out the parser's message: it may quote the file, and config.json holds registry passwords.
    const isMalformed = error instanceof SyntaxError || error instanceof z.ZodError;
    throw new Error(
      `${file} ${isMalformed ? "is not in Docker's format" : `cannot be read (${messageOf(error)})`}`,
    );
  }
}
