#!/bin/sh
# Runs one sandboxed process to its end, whether or not a worker is running.
# This is a shell script to keep it small, since every running action has one. process-folder.ts describes the
# files.
#   usage: supervise.sh MARKER COMMAND...      in the process's folder, as a session leader
#   OUTPUT_BYTES                               always
#   SYNC_OPTION                                what this host's sync needs to flush one folder
#   TIMEOUT_S                                  applies to the program, and not to children that outlive it
#   CGROUPS                                    files to join, one a line
#   MEMORY_KB                                  a memory limit to poll, where there is no cgroup
#   DISK_KB, DATA, AS_OWNER                    a disk limit to poll, where the sandbox has no filesystem
#   FLOOR_KB                                   with DISK_KB: the host's free space below which the sandbox may not grow
#   SHARED_PROC and more, see tree.sh          the process shares its PID namespace with other actions
#   LINGERS                                    with SHARED_PROC: children may outlive the program
set -u
[ -z "${SHARED_PROC-}" ] || . "${0%/*}/tree.sh"
umask 077
marker=$1
shift

ln -sn "$$" "$marker" 2>/dev/null || exit 0
sync ${SYNC_OPTION-} "${marker%/*}" &
synced=$!
# Use named pipes, so that the workload can open /dev/stdout. The workload may run as another user.
mkfifo -m 622 stdout.pipe stderr.pipe || exit 1
# Reserve a block for the exit record now, so that a process can end on a full disk.
echo >exit.draft
wait "$synced" || exit 1

# Sleeps, then exits if the supervisor has been killed, so that the timer and the watchdogs end with it.
pause() { sleep "$1" && kill -0 "$$" 2>/dev/null || exit; }

# bubblewrap reports its first process. In a PID namespace of its own, killing that process kills all the others.
find_init() {
  until { read -r _ _ init _ <status; } 2>/dev/null; do pause 0.01; done
  init=${init%,}
  proc=${SHARED_PROC:-/proc/$init/root/proc}
}

record_stop() { ln -sn "$1" stop 2>/dev/null; }

stop() {
  record_stop "$1"
  find_init
  if [ -L returned ]; then kill -KILL $(host_pids); else kill -KILL "$init"; fi 2>/dev/null
  [ ! -p wake.pipe ] || echo 1<>wake.pipe
}

spool() {
  ulimit -c 0
  ulimit -f $((OUTPUT_BYTES / 512))
  cat <"$1.pipe" >"$1" && return
  if [ "$(wc -c <"$1")" -ge "$OUTPUT_BYTES" ]; then stop output_limit; else stop host_disk_full; fi
  return 1
}

disk_used_kb() { $AS_OWNER du -skx "$DATA" 2>/dev/null | cut -f 1; }

# Files that are deleted but still open take space that du cannot see.
unlinked_kb() {
  find -L "$proc/"[0-9]*/fd -maxdepth 1 -type f -links 0 -printf '%i %k\n' 2>/dev/null |
    awk '!seen[$1]++ { kb += $2 } END { printf "%.0f\n", kb }'
}

# Stops a sandbox that grows while the host's free space is below FLOOR_KB. Growth since the last measurement above
# the floor counts only if it is large, because something else may have filled the disk.
guard_host() {
  if [ "$free" -ge "$FLOOR_KB" ]; then
    allowed=$((used + FLOOR_KB / 2))
  elif [ "$used" -ge "${allowed:=$((used + 1024))}" ]; then
    stop host_disk_full
  elif [ "$allowed" -gt $((used + 1024)) ]; then
    allowed=$((used + 1024))
  fi
}

# `du` is slow on a large tree, so it runs only every two seconds, or when the host's free space suggests that the
# limit or the floor is near.
watch_disk() {
  find_init
  used=0 free_before=0 ticks=0
  while pause 0.1; do
    free=$(($(stat -f -c '%a * %S / 1024' "$DATA")))
    taken=$((free_before - free))
    if [ $((ticks % 20 == 0 || used + taken >= DISK_KB || (free < 8 * FLOOR_KB && taken >= 1024))) = 1 ]; then
      used=$(($(disk_used_kb) + $(unlinked_kb))) free_before=$free
      [ "$used" -lt "$DISK_KB" ] || stop disk_full
      guard_host
    fi
    ticks=$((ticks + 1))
  done
}

sum_kb() {
  if [ -n "${SHARED_PROC-}" ]; then
    for pid in $(host_pids); do echo "/proc/$pid/$1"; done | xargs -r cat
  else
    cat "$proc/"[0-9]*/"$1"
  fi 2>/dev/null | awk "/^($2):/"' { kb += $2 } END { printf "%.0f\n", kb }'
}

watch_memory() {
  find_init
  # Until bubblewrap has changed the root, the /proc seen there is the host's.
  until [ -n "${SHARED_PROC-}" ] || [ -e "/proc/$init/root/.writ/launch" ]; do pause 0.01; done
  while :; do
    # Only the second sum counts pages shared after a fork once, but it is slow, so it only confirms the first.
    [ "$(sum_kb status 'RssAnon|RssShmem|VmSwap')" -le "$MEMORY_KB" ] ||
      [ "$(sum_kb smaps_rollup 'Pss|SwapPss')" -le "$MEMORY_KB" ] || stop out_of_memory
    pause 0.05
  done
}

spool stdout &
spools=$!
spool stderr &
spools="$spools $!"

watch_time() {
  pause "$TIMEOUT_S"
  find_init
  [ -L returned ] || grep -qzx /.writ/linger "/proc/$init/cmdline" || stop timeout
}

# Copies the file `input` to stdin as it grows. `tail -f --pid` is not used, because uutils' drops the last bytes.
# The worker writes to more.pipe after each append. The timer covers a worker that died in between.
feed() {
  exec 5<>more.pipe
  { read -r _ <eof.pipe && echo end >&5; } &
  while pause 30; do if [ -e input.closed ]; then echo end; else echo; fi >&5; done &
  exec <input >stdin.pipe
  while cat && read -r word <&5 && [ "$word" != end ]; do :; done
  cat
}

# Whoever stops the tree writes to wake.pipe, so that a stop need not wait for the next poll.
await_exit_or_stop() {
  [ -p wake.pipe ] || mkfifo wake.pipe 2>/dev/null || return
  exec 6<>wake.pipe
  { await_exit_of_one; echo >&6; } &
  [ -L stop ] || read -r _ <&6
}

stdin=/dev/null
if [ -e input ]; then
  stdin=stdin.pipe
  mkfifo -m 644 stdin.pipe && mkfifo eof.pipe more.pipe || exit 1
  feed &
fi

[ -z "${TIMEOUT_S-}" ] || watch_time &
[ -z "${DISK_KB-}" ] || watch_disk &
[ -z "${MEMORY_KB-}" ] || watch_memory &

# Run in the foreground: a background job would start with SIGINT and SIGQUIT ignored.
(
  exec >stdout.pipe 2>stderr.pipe 3>status 4<seccomp <"$stdin"
  IFS='
'
  for file in ${CGROUPS-}; do echo 0 >"$file" || exit 1; done
  exec "$@"
)
code=$?

# In a shared PID namespace, the program's children survive it. The short pause lets those that are about to exit do so.
if [ -n "${SHARED_PROC-}" ]; then
  if [ -n "${LINGERS-}" ] && [ ! -L stop ] && tree_state && sleep 0.05 && tree_state; then
    ln -sn "$code" returned
    until [ -L stop ] || { tree_state; [ $? = 1 ]; }; do sleep 0.25; [ -L stop ] || await_exit_or_stop; done
    [ ! -L stop ] || code=137
  fi
  end_tree
fi
for pid in $spools; do wait "$pid" || output_lost=1; done

# Ends the timer and the watchdogs.
trap '' TERM
kill -TERM 0

if [ -n "${DISK_KB-}" ]; then
  used=$(disk_used_kb)
  [ "$used" -lt "$DISK_KB" ] || record_stop disk_full
fi
# systemd may remove an empty version 2 group before a worker has read it.
case ${CGROUPS-} in */cgroup.procs)
  group=${CGROUPS%/*}
  cat "$group/memory.events" "$group/cpu.stat" "$group/memory.peak" >counters 2>/dev/null
  ;;
esac

times >times
# Some filesystems cannot create even a symlink when full, so `spool` may not have recorded its stop reason.
[ -z "${output_lost-}" ] || [ -L stop ] || reason=host_disk_full

# A copy-on-write filesystem needs free space even to overwrite. Keep trying, since only this script knows the exit
# code.
until { echo "$code ${used-} ${reason-}" 1<>exit.draft && mv exit.draft exit; } 2>/dev/null; do
  [ -d "$PWD" ] && sleep 1 || exit
done
