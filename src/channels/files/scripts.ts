/** A script's exit code when it failed before it changed anything. */
export const UNCHANGED = 3;

/** Prints "mode-in-hex size" and, for a plain file, its hash. Prints nothing if the path does not exist. */
const describe = (follow: boolean): string => `
if [ -e "$1" ] ${follow ? '' : '|| [ -L "$1" ]'}; then
  stat ${follow ? '-L' : ''} -c '%f %s' "$1" || exit 1
  if [ -f "$1" ] && [ -r "$1" ] ${follow ? '' : '&& [ ! -L "$1" ]'}; then sha256sum <"$1" || exit 1; fi
fi >&2`;

/** Fails if a parent folder denies access, which `test -e` alone would report as a missing path. */
const reachable = (follow: boolean): string => `
[ -e "$1" ] || case $(stat ${follow ? '-L' : ''} "$1" 2>&1) in
  *': Permission denied') echo 'a folder on the way to it is locked' >&2; exit ${UNCHANGED};;
esac`;

const absentOr = (test: string, complaint: string): string =>
  `${reachable(true)}
[ ! -e "$1" ] || [ ${test} "$1" ] || { echo "${complaint}" >&2; exit ${UNCHANGED}; }`;

/** The shell script for each op. $1 is an absolute path. Content goes to stdout, and metadata to stderr. */
export const filesScripts = {
  stat: reachable(false) + describe(false),
  read: `${absentOr('-f', 'it is not a plain file')}
[ ! -e "$1" ] || cat "$1" || exit ${UNCHANGED}${describe(true)}`,
  // A file name cannot contain a slash, so a slash marks the end of each name.
  list: `${absentOr('-d', 'it is not a folder')}
if [ -e "$1" ]; then
  cd "$1" && find . -mindepth 1 -maxdepth 1 -exec stat -c '%f %s %n/' {} + || exit ${UNCHANGED}
fi${describe(true)}`,
  // $2 is the file mode, or empty to leave the mode alone.
  write: `${absentOr('-f', 'it is not a plain file')}
mkdir -p "\${1%/*}/" && true >>"$1" || exit ${UNCHANGED}
cat >"$1" && { [ -z "$2" ] || chmod "$2" "$1"; } || exit 1${describe(true)}`,
  unpack: `${absentOr('-d', 'it is not a folder')}
mkdir -p "$1" && cd "$1" || exit ${UNCHANGED}
tar -x -o -p -f - || exit 1${describe(true)}`,
  remove: 'rm -rf "$1"',
};
