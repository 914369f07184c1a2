import { SANDBOX_HOME } from '../shared/fields.js';

const GLOBAL_PREFIX = `${SANDBOX_HOME}/.local`;

/** Corepack puts its links beside its own program, which is read-only here. */
const corepackIn = (wrappers: string): string => `#!/bin/sh
case \${1-} in enable | disable)
  case " $* " in *' --install-directory'*) ;; *)
    mkdir -p ${GLOBAL_PREFIX}/bin
    set -- "$@" --install-directory ${GLOBAL_PREFIX}/bin
  esac
esac
IFS=:
for folder in $PATH; do
  [ "$folder" != ${wrappers} ] && [ -x "$folder/corepack" ] && exec "$folder/corepack" "$@"
done
echo 'corepack: command not found' >&2
exit 127
`;

/** An image's own settings come last, and so win. */
const GITCONFIG = `[user]
\tname = Writ
\temail = sandbox@writ.invalid
[include]
\tpath = /etc/gitconfig
\tpath = /usr/local/etc/gitconfig
`;

export interface CodingDefaults {
  /** Settings for git and npm, by path. Both read these files first, so a repository's or a home's own settings win. */
  files: Record<string, string>;
  /** The folder of `wrapperFiles`, which goes before the system's programs on PATH. */
  wrappers: string;
  wrapperFiles: Record<string, string>;
  /** These let tools install into the home, and keep them from waiting for a person. A request overrides them. */
  variables: Record<string, string>;
}

/** What makes development tools work with no setup, for a sandbox that has the files read-only in `folder`. */
export function codingDefaultsIn(folder: string): CodingDefaults {
  const wrappers = `${folder}/bin`;
  return {
    files: { [`${folder}/gitconfig`]: GITCONFIG, [`${folder}/npmrc`]: `prefix=${GLOBAL_PREFIX}\nyes=true\n` },
    wrappers,
    wrapperFiles: { [`${wrappers}/corepack`]: corepackIn(wrappers) },
    variables: {
      LANG: 'C.UTF-8',
      GIT_CONFIG_SYSTEM: `${folder}/gitconfig`,
      GIT_TERMINAL_PROMPT: '0',
      PAGER: 'cat',
      EDITOR: 'true',
      NPM_CONFIG_GLOBALCONFIG: `${folder}/npmrc`,
      PNPM_HOME: `${GLOBAL_PREFIX}/share/pnpm`,
      COREPACK_ENABLE_DOWNLOAD_PROMPT: '0',
      PIP_NO_INPUT: '1',
      // The system's packages are read-only, so pip installs into the home.
      PIP_BREAK_SYSTEM_PACKAGES: '1',
    },
  };
}
