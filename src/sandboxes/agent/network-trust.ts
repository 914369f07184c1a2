import { quote } from '../../channels/command-fields.js';
import { TRUST_FILES } from '../../guest/network/trust-stores.js';
import { INPUTS } from '../launcher.js';
import type { ProcessSpec } from '../process-spec.js';

const OPTION = `-Djavax.net.ssl.trustStore=${INPUTS}/${TRUST_FILES.java}`;

/**
 * Makes Java trust the proxy. Most images' JDKs have a trust store of their own, in a read-only folder that Writ does
 * not know. The image's or the request's own options come after Writ's, and so win. Returns the lines that the
 * process's script begins with, and the spec to make the rest from.
 */
export function withJavaTrust(spec: ProcessSpec): { lines: string[]; spec: ProcessSpec } {
  if (!spec.setup?.files?.[TRUST_FILES.java]) return { lines: [], spec };
  const requested = spec.env?.JAVA_TOOL_OPTIONS ?? spec.setup.env?.JAVA_TOOL_OPTIONS;
  if (requested === undefined)
    return {
      lines: [`export JAVA_TOOL_OPTIONS=${quote(OPTION)}"\${JAVA_TOOL_OPTIONS:+ $JAVA_TOOL_OPTIONS}"`],
      spec,
    };
  return { lines: [], spec: { ...spec, env: { ...spec.env, JAVA_TOOL_OPTIONS: `${OPTION} ${requested}` } } };
}
