import type { RequestType } from '../request/drafts.js';
import type { EnvironmentState } from '../request/persistent-environment.js';
import type { Json, JsonObject } from '../shared/json.js';
import type { Observation, StreamResult } from '../shared/observation.js';
import type { Manifest } from '../shared/record.js';

type Streams = { stdout: StreamResult; stderr: StreamResult };
type Command = Streams & { exitCode: number | null; signal: string | null };
/** `uri` gives the whole of what was cut. */
type Cut = { truncated: boolean; uri?: string };

/** What a secret did to a result: it was replaced with `*`, or the content that holds it was left out. */
type Secrecy = { masked?: true; withheld?: true };

export type FileFacts = { type: string; bytes: number; mode: string };

/** The fields of `result` that each action has. The docs of each list the rarer ones. */
interface Results {
  shell: Command;
  ssh: Command;
  files: { exists: boolean } & Partial<
    FileFacts & Cut & { sha256: string; text: string; entries: (FileFacts & { name: string })[] }
  >;
  http: Cut & { status: number; headers: JsonObject; body: Json };
  sql: Cut & { columns: string[]; rows: JsonObject[]; rowCount: number };
  code: Streams & { value: Json };
  process: Streams & { running: boolean; exitCode: number | null };
  tcp: { open: boolean };
  browser: { untrusted: true; stepsDone: number } & Partial<
    Record<'url' | 'title' | 'text' | 'snapshot' | 'screenshot', string>
  > & { dialogs: JsonObject[] };
  desktop: { untrusted: true; stepsDone: number; window: string | null; screenshot?: string };
  environment: {
    environmentId: string;
    workspaceId: string;
    state: EnvironmentState;
    manifest?: Manifest;
    snapshot?: string;
  };
}

/** `result` is absent when nothing ran. */
export type ObservationOf<Type extends RequestType> = Omit<Observation, 'result'> & {
  result?: Type extends keyof Results ? Results[Type] & Secrecy & Record<string, unknown> : JsonObject;
};
