import { z } from 'zod';
import { type ErrorCode, WritError } from './errors.js';
import { type Flaw, findFlaw } from './json.js';
import { limits } from './limits.js';
import { shorten } from './text.js';

const FLAWS_SHOWN = 8;

const anything = z.unknown();

/** Parses outside input, or throws one error that names each bad field and its cause. */
export function validate<Schema extends z.ZodType>(
  schema: Schema,
  input: unknown,
  code: ErrorCode,
  what: string,
): z.output<Schema> {
  const flaw = findFlaw(input);
  if (flaw) throw refusal([flaw], code, what);
  const parsed = schema.safeParse(input, { error: explain });
  if (parsed.success) return parsed.data;
  throw refusal(parsed.error.issues.flatMap(flawsOf), code, what);
}

/**
 * A union that parses with only the schema that `choose` picks for the input, so that only that schema's
 * errors are shown.
 *
 * `shapes` are the alternatives to list in the JSON Schema. Zod lists only schemas that it also parses with,
 * so they are put in a union after `anything`, which always matches first.
 */
export function chosenBy<Output>(
  shapes: z.ZodType[],
  choose: (given: unknown) => z.ZodType<Output>,
): z.ZodType<Output> {
  return z.union([anything, ...shapes]).transform((given, context) => {
    const parsed = choose(given).safeParse(given, { error: explain });
    for (const flaw of parsed.error?.issues.flatMap(flawsOf) ?? [])
      context.addIssue({ ...flaw, code: 'custom' });
    return parsed.data as Output;
  });
}

/** Whether this is the union made by `chosenBy`, whose first option does not describe the input. */
export function startsWithCatchAll(schema: z.core.$ZodType): boolean {
  return schema instanceof z.ZodUnion && schema.options[0] === anything;
}

/** Checks the input against the schema, and returns the input unchanged. */
export function shapedAs<Schema extends z.ZodType>(schema: Schema): z.ZodType<z.input<Schema>> {
  return chosenBy([schema], (given) => schema.transform(() => given as z.input<Schema>));
}

function explain(issue: z.core.$ZodRawIssue): string | undefined {
  if (issue.code !== 'invalid_type') return undefined;
  if (issue.input === undefined) return 'is required';
  if (issue.input === null) return 'is empty; give it a value or leave it out';
  if (issue.expected === 'string' && typeof issue.input !== 'object') {
    return `must be text, but reads as a ${typeof issue.input}; put it in quotes`;
  }
  return undefined;
}

function flawsOf(issue: z.core.$ZodIssue): Flaw[] {
  const below = (inner: Flaw): Flaw => ({ ...inner, path: [...issue.path, ...inner.path] });
  if (issue.code === 'unrecognized_keys') {
    return issue.keys.map((key) => below({ path: [key], message: 'is an unknown key' }));
  }
  if (issue.code === 'invalid_key') return issue.issues.flatMap(flawsOf).map(below);
  if (issue.code === 'invalid_union') {
    // When the input has the shape of just one alternative, only that alternative's errors are useful.
    const ofMatchingType = issue.errors.filter(
      (issues) => !issues.some((inner) => inner.code === 'invalid_type' && inner.path.length === 0),
    );
    if (ofMatchingType.length === 1) return ofMatchingType.flat().flatMap(flawsOf).map(below);
  }
  return [issue];
}

export function tooManyValues(what: string): WritError {
  return new WritError(
    'invalid_request',
    `${what} holds more than ${limits.requestValues} values. Upload large data as an artifact, and name it by URI. If workspace.files lists more than ${limits.workspaceFiles} files, use an archive.`,
  );
}

/** The error that lists each invalid field. `what` names the input, such as "The request". */
export function refusal(flaws: Flaw[], code: ErrorCode, what: string): WritError {
  const lines = flaws
    .slice(0, FLAWS_SHOWN)
    .map(({ path, message }) => `${shorten(z.core.toDotPath(path), 200) || 'top level'}: ${message}`);
  if (flaws.length > FLAWS_SHOWN) lines.push(`and ${flaws.length - FLAWS_SHOWN} more`);
  return new WritError(code, `${what} is invalid. Correct it and try again.\n  ${lines.join('\n  ')}`);
}
