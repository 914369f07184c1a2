import { quote } from '../../channels/command-fields.js';
import { FALLBACK_UTILITIES, RUNTIME_FOLDER } from '../../guest/protocol/messages.js';
import { codingDefaultsIn } from '../coding-defaults.js';
import type { ProcessSpec } from '../process-spec.js';

const { files, wrapperFiles, wrappers, variables } = codingDefaultsIn(`${RUNTIME_FOLDER}/defaults`);

/** The files of the coding defaults, by their paths in the runtime folder. */
export const DEFAULT_FILES: [path: string, content: string][] = Object.entries({
  ...files,
  ...wrapperFiles,
}).map(([path, content]) => [path.slice(RUNTIME_FOLDER.length + 1), content]);

/** npm reads only one global file, and an image's own may name its registry. */
const IMAGE_NPMRC = `for writ_file in /usr/local/etc/npmrc /usr/etc/npmrc /etc/npmrc; do
[ -s $writ_file ] && export NPM_CONFIG_GLOBALCONFIG="\${NPM_CONFIG_GLOBALCONFIG-$writ_file}" NPM_CONFIG_PREFIX="\${NPM_CONFIG_PREFIX-$HOME/.local}"
done`;

/**
 * SIGUSR1 opens Node's inspector on a loopback port, and any process of a container can send it. An interpreter or an
 * MCP server gets the network of later actions, so its inspector must not tell its secret address on that port.
 */
const HIDE_INSPECTOR = 'export NODE_OPTIONS="$NODE_OPTIONS --inspect-publish-uid=stderr"';

/** The launcher's lines that set each default which the image has not set. The request's variables come later. */
export function defaultLines({ program, takesInput, sharesPids }: ProcessSpec): string[] {
  if ('utility' in program) return [];
  return [
    ...(takesInput && !sharesPids ? [HIDE_INSPECTOR] : []),
    ...('command' in program ? [`[ -x /bin/sh ] || PATH=$PATH:${FALLBACK_UTILITIES}`] : []),
    IMAGE_NPMRC,
    ...Object.entries(variables).map(([name, value]) => `export ${name}=\${${name}-${quote(value)}}`),
    `command -v corepack >/dev/null && PATH=${wrappers}:$PATH`,
  ];
}
