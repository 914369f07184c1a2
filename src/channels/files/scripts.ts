/** A script's exit code when it failed before it changed anything. */
export const UNCHANGED = 3;
/** A script's exit code when the file is no longer the one that an edit was worked out for. */
export const STALE = 4;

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

const WRITE = `mkdir -p "\${1%/*}/" && true >>"$1" || exit ${UNCHANGED}
cat >"$1" && { [ -z "$2" ] || chmod "$2" "$1"; } || exit 1${describe(true)}`;

/** BusyBox's grep can neither end a name with NUL nor skip binary files, so this does both for each file. */
const PORTABLE_GREP = `options=$1 pattern=$2; shift 2
for file do
  grep -qs $options -e "$pattern" "$file" || continue
  [ "$(head -c 8000 "$file" | tr -dc "\\000" | wc -c)" = 0 ] || continue
  grep -n $options -e "$pattern" "$file" | while IFS= read -r line; do printf "%s\\000%s\\n" "$file" "$line"; done
done`;

/** The shell script for each op. $1 is an absolute path. Content goes to stdout, and metadata to stderr. */
export const filesScripts = {
  stat: reachable(false) + describe(false),
  read: `${absentOr('-f', 'it is not a plain file')}
[ ! -e "$1" ] || cat "$1" || exit ${UNCHANGED}${describe(true)}`,
  // $2 is the first line, $3 the number of lines, and $4 the most bytes to print.
  readLines: `${absentOr('-f', 'it is not a plain file')}
[ -e "$1" ] || exit 0
lines=$(grep -a -c '' "$1") || [ "$lines" = 0 ] || exit ${UNCHANGED}
{ tail -n "+$2" "$1" | head -n "$3" | head -c "$4"; } 2>/dev/null${describe(true)}
echo "$lines" >&2`,
  // Prints stdin, which has the names that a glob matched.
  findNames: `${reachable(true)}${describe(true)}
cat`,
  // Stdin has the files' names. $2 is the pattern, $3 is -i or empty, $4 is -F or empty, $5 the most bytes
  // to print, and $6 the pattern for a grep that has no -P. Each match is printed as "name NUL number:line".
  grep: `${reachable(true)}
if [ -n "$4" ]; then options="$4 $3"
elif echo x | grep -qP x 2>/dev/null; then options="-P $3"
else options="-E $3"; set -- "$1" "$6" "$3" "$4" "$5"
fi
echo | grep $options -e "$2" >/dev/null; [ $? -lt 2 ] || exit ${UNCHANGED}${describe(true)}
if echo x | grep -qZ x 2>/dev/null; then xargs -0 -r grep -sHnIZ $options -e "$2"
else xargs -0 -r sh -c '${PORTABLE_GREP}' sh "$options" "$2"
fi | head -c "$5"`,
  // A file name cannot contain a slash, so a slash marks the end of each name.
  list: `${absentOr('-d', 'it is not a folder')}
if [ -e "$1" ]; then
  cd "$1" && find . -mindepth 1 -maxdepth 1 -exec stat -c '%f %s %n/' {} + || exit ${UNCHANGED}
fi${describe(true)}`,
  // $2 is the file mode, or empty to leave the mode alone.
  write: `${absentOr('-f', 'it is not a plain file')}
${WRITE}`,
  // $3 is the hash that the file must still have, and $4 a note to print for the result.
  rewrite: `${absentOr('-f', 'it is not a plain file')}
[ "$({ [ ! -e "$1" ] || cat "$1"; } | sha256sum)" = "$3  -" ] || exit ${STALE}
${WRITE}
printf %s "$4"`,
  // After $1 come a path and a mode for each file, and stdin is a tar of their contents, named 0, 1 and so on.
  // Copying from a staging folder keeps existing modes and links as `write` does, which tar itself would not.
  writeMany: `workspace=$1; shift
refuse() { echo "$1" >&2; exit ${UNCHANGED}; }
check() {
  while [ $# -gt 0 ]; do
    nearest=$1
    until [ -e "$nearest" ] || [ -z "$nearest" ]; do nearest=\${nearest%/*}; done
    if [ "$nearest" = "$1" ]; then [ -f "$1" ] || refuse "$1 is not a plain file"
    else [ -d "$nearest" ] || refuse "$nearest is not a folder"; fi
    [ -w "$nearest" ] || refuse "$nearest is read-only"
    shift 2
  done
}
check "$@"
staging=$(mktemp -d /tmp/.writ-XXXXXX) || exit ${UNCHANGED}
trap 'rm -rf "$staging"' EXIT
tar -x -o -f - -C "$staging" || exit ${UNCHANGED}
index=0
while [ $# -gt 0 ]; do
  [ -d "\${1%/*}" ] || mkdir -p "\${1%/*}" || exit 1
  cat "$staging/$index" >"$1" && { [ -z "$2" ] || chmod "$2" "$1"; } || exit 1
  index=$((index + 1)); shift 2
done
set -- "$workspace"${describe(true)}`,
  unpack: `${absentOr('-d', 'it is not a folder')}
mkdir -p "$1" && cd "$1" || exit ${UNCHANGED}
tar -x -o -p -f - || exit 1${describe(true)}`,
  remove: 'rm -rf "$1"',
};
