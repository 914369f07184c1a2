/** A command line: the program, then its arguments. */
export type Argv = [program: string, ...args: string[]];

/** Joins the parts of a command line. Any part may be empty, but the whole must have a program. */
export function joinArgv(...parts: string[][]): Argv {
  const [program, ...args] = parts.flat();
  if (program === undefined) throw new Error('A command line needs a program');
  return [program, ...args];
}
