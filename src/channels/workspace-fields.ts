import { z } from 'zod';
import {
  type FileContent,
  fileContent,
  parentsOf,
  sandboxPath,
  WORKSPACE,
  withinWorkspace,
} from '../shared/fields.js';
import { isObject } from '../shared/json.js';
import { limits } from '../shared/limits.js';

export const workspaceGlob = sandboxPath
  .transform((glob) => glob.replace(new RegExp(`^(!?)${WORKSPACE}(/|$)`), '$1').replace(/^$/, '.'))
  .refine((glob) => !/^!?(\/|$)|(^!?|\/)\.\.(\/|$)/.test(glob), 'must stay inside the workspace');

type TypedFiles = Record<string, z.input<typeof fileContent>>;

/** Files by workspace path. Parsing makes each path relative and normalises it. */
export function fileTree(maxFiles: number): z.ZodType<Record<string, FileContent>, TypedFiles> {
  const count = (given: TypedFiles, context: z.RefinementCtx): TypedFiles => {
    if (isObject(given) && Object.keys(given).length > maxFiles)
      context.addIssue({ code: 'custom', message: `lists more than ${maxFiles} files; use an archive` });
    return given;
  };
  // Count first, so that too long a list is refused without validating each file.
  const listed = z.preprocess(count, z.record(sandboxPath, fileContent));
  return listed.transform((files, context) => {
    const tree = new Map<string, FileContent>();
    const refuse = (message: string, ...path: string[]): void =>
      context.addIssue({ code: 'custom', message, path });
    for (const [given, content] of Object.entries(files)) {
      const path = withinWorkspace(given);
      if (!path) refuse('must name a file inside the workspace', given);
      else if (path.split('/').length > limits.nestingDepth)
        refuse(`nests deeper than ${limits.nestingDepth} folders; use an archive`, given);
      else if (tree.has(path)) refuse('names a file that is already listed', given);
      else tree.set(path, content);
    }
    for (const path of tree.keys()) {
      const clash = parentsOf(path).find((parent) => tree.has(parent));
      if (clash) refuse(`lies below "${clash}", which is listed as a file`, path);
    }
    return Object.fromEntries(tree);
  });
}
