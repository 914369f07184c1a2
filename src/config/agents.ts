import { readFileSync } from 'node:fs';
import { z } from 'zod';
import { variables } from '../channels/command-fields.js';
import { parseDocument } from '../shared/document.js';
import { parsedBy, textWithoutNul } from '../shared/fields.js';
import { isObject, ownValue } from '../shared/json.js';
import { parseRule } from '../shared/network/rule.js';
import { validate } from '../shared/validate.js';
import { orEmpty } from './fields.js';

const agentName = z
  .string()
  .regex(/^[A-Za-z][\w-]{0,31}$/, 'must be a letter, then up to 31 letters, digits, "_" or "-"');

const homePath = textWithoutNul.refine(
  (path) => path.split('/').every((part) => !['', '.', '..', '~'].includes(part)),
  'must be a path below the home folder, such as .config/tool.json',
);

const rule = parsedBy((text) => {
  parseRule(text);
  return text;
});

const preset = z.strictObject({
  package: z
    .string()
    .regex(
      /^(@[\w~][\w.~-]*\/)?\w[\w.~-]*(@[\w.^~*+-]+)?$/,
      'must name an npm package, such as tool or tool@2.1.0',
    )
    .optional(),
  setup: textWithoutNul.min(1).optional(),
  command: z.array(textWithoutNul.min(1), 'must be a list: the program, then its arguments').min(1),
  allow: z.array(rule).default([]),
  env: variables,
  files: z.record(homePath, textWithoutNul).default({}),
});

/** How to install and start one coding agent's CLI. */
export type AgentPreset = z.output<typeof preset>;

type Entries = Record<string, Record<string, unknown>>;

function shippedEntries(): Entries {
  const bytes = readFileSync(new URL('./agents.yaml', import.meta.url));
  return parseDocument(bytes, 'internal', 'The list of presets') as Entries;
}

/** An entry with a shipped preset's name replaces only the keys that it has, and adds to `env` and `files`. */
function withShippedDefaults(agents: unknown): unknown {
  if (!isObject(agents) || Object.keys(agents).length === 0) return agents;
  const shipped = shippedEntries();
  const complete = (name: string, given: unknown): unknown => {
    const base = ownValue(shipped, name);
    if (!base || !isObject(given)) return given;
    const joined = (key: string): unknown => {
      const added = given[key] ?? {};
      return isObject(added) ? { ...(base[key] as object), ...added } : added;
    };
    return { ...base, ...given, env: joined('env'), files: joined('files') };
  };
  return Object.fromEntries(Object.entries(agents).map(([name, given]) => [name, complete(name, given)]));
}

const presets = z.record(agentName, preset);

/** The `agents` section of writ.yaml. */
export const agentsSection = orEmpty(z.preprocess(withShippedDefaults, presets));

/** The shipped presets, with those of writ.yaml over them. */
export function allPresets(configured: Record<string, AgentPreset>): Record<string, AgentPreset> {
  return { ...validate(presets, shippedEntries(), 'internal', 'The list of presets'), ...configured };
}
