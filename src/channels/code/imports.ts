import { type ImportDeclaration, type Node, parse, type Token } from 'acorn';
import { offload } from '../../shared/threads/offload.js';

/** The global function, defined in driver.cts, that loads a module. */
const IMPORT_FUNCTION = '__writImport';

/**
 * Rewrites each import in a JavaScript cell (the source of one `code` action) as a call to `__writImport`.
 * driver.cts evaluates cells through V8's inspector, where neither `import x from` nor `import()` works. Line
 * numbers are preserved.
 */
function withImportsAsCalls(source: string): string {
  if (!source.includes('import')) return source;
  const tokens: Token[] = [];
  let statements: Node[];
  try {
    const lenient = { allowAwaitOutsideFunction: true, allowImportExportEverywhere: true };
    statements = parse(source, { ecmaVersion: 'latest', ...lenient, onToken: tokens }).body;
  } catch {
    // Leave the syntax error for the interpreter to report.
    return source;
  }
  const textOf = (part?: Pick<Node, 'start' | 'end'>): string => source.slice(part?.start, part?.end ?? 0);
  const isCall = (token: Token, at: number): boolean =>
    token.type.keyword === 'import' && textOf(tokens[at + 1]) === '(' && textOf(tokens[at - 1]) !== '.';
  const edits = [
    ...tokens.filter(isCall).map(({ start, end }) => ({ start, end, text: IMPORT_FUNCTION })),
    ...statements
      .filter((node): node is ImportDeclaration => node.type === 'ImportDeclaration')
      .map((node) => ({ ...node, text: asStatement(node, textOf) + textOf(node).replace(/[^\n]/g, '') })),
  ].sort((a, b) => a.start - b.start);
  return (
    edits.map(({ start, text }, at) => source.slice(edits[at - 1]?.end ?? 0, start) + text).join('') +
    source.slice(edits.at(-1)?.end ?? 0)
  );
}

export const withImportsAsCallsWithinTime = offload(withImportsAsCalls, {
  moduleUrl: import.meta.url,
  overLimit: {
    code: 'code_error',
    subject: 'Parsing the cell',
    advice: 'Put its data in a file, and read that from the cell.',
  },
});

function asStatement(
  { source, specifiers, attributes }: ImportDeclaration,
  textOf: (node: Node) => string,
): string {
  const loaded = `await ${IMPORT_FUNCTION}(${textOf(source)}, { with: { ${attributes.map(textOf).join(', ')} } })`;
  const bindings = specifiers.map((specifier) => {
    if (specifier.type === 'ImportNamespaceSpecifier') return `const ${specifier.local.name} = ${loaded};`;
    return `const { ${specifier.type === 'ImportSpecifier' ? textOf(specifier.imported) : 'default'}: ${specifier.local.name} } = ${loaded};`;
  });
  return bindings.join(' ') || `void (${loaded});`;
}
