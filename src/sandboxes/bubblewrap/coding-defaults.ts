import { SANDBOX_HOME } from '../../shared/fields.js';

const FOLDER = '/etc/writ';
/** Goes before the system's programs on PATH. */
export const WRAPPERS = `${FOLDER}/bin`;
const GLOBAL_PREFIX = `${SANDBOX_HOME}/.local`;

/** Corepack puts its links beside its own program, which is read-only here. */
const COREPACK = `#!/bin/sh
case \${1-} in enable | disable)
  case " $* " in *' --install-directory'*) ;; *)
    mkdir -p ${GLOBAL_PREFIX}/bin
    set -- "$@" --install-directory ${GLOBAL_PREFIX}/bin
  esac
esac
IFS=:
for folder in $PATH; do
  [ "$folder" != ${WRAPPERS} ] && [ -x "$folder/corepack" ] && exec "$folder/corepack" "$@"
done
echo 'corepack: command not found' >&2
exit 127
`;

/** Settings for git and npm. Both read these files first, so a repository's or a home's own settings win. */
export const DEFAULT_FILES = {
  [`${FOLDER}/gitconfig`]: '[user]\n\tname = Writ\n\temail = sandbox@writ.invalid\n',
  [`${FOLDER}/npmrc`]: `prefix=${GLOBAL_PREFIX}\nyes=true\n`,
};

export const WRAPPER_FILES = { [`${WRAPPERS}/corepack`]: COREPACK };

/** Variables that let tools install into the home, and keep them from waiting for a person. A request overrides them. */
export const DEFAULT_VARIABLES = {
  GIT_CONFIG_SYSTEM: `${FOLDER}/gitconfig`,
  GIT_TERMINAL_PROMPT: '0',
  PAGER: 'cat',
  EDITOR: 'true',
  NPM_CONFIG_GLOBALCONFIG: `${FOLDER}/npmrc`,
  PNPM_HOME: `${GLOBAL_PREFIX}/share/pnpm`,
  COREPACK_ENABLE_DOWNLOAD_PROMPT: '0',
  PIP_NO_INPUT: '1',
  // The system's packages are read-only, so pip installs into the home.
  PIP_BREAK_SYSTEM_PACKAGES: '1',
};
