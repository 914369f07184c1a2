# Functions that find and end one action's processes (its tree) in a PID namespace that other actions share.
# supervise.sh sources this file. If the supervisor has died, the worker does. tree.ts sets the variables.
#   SHARED_PROC  the namespace's /proc
#   TREE_CGROUP  the action's cgroup, which its processes cannot leave
#   TREE_LIMIT   where there is no cgroup: a line of /proc/PID/limits that only the action's processes have
#   ENTER        with TREE_LIMIT: a command prefix whose children run in the namespace

# Prints the folder of each process of the tree in the /proc $1. Exits 2 if any process vanished during the scan.
scan() { grep -ls "$TREE_LIMIT" "$1"/[0-9]*/limits; }

host_pids() {
  if [ -n "${TREE_CGROUP-}" ]; then cat "$TREE_CGROUP/cgroup.procs" 2>/dev/null; else scan /proc | cut -d / -f 3; fi
}

# Returns 0 if a process of the tree is running, 1 if certainly none is, and 2 if that is not known.
tree_state() {
  if [ -n "${TREE_CGROUP-}" ]; then
    { read -r _ <"$TREE_CGROUP/cgroup.procs"; } 2>/dev/null && return
    return 1
  fi
  scans=0 previous=none
  while [ $((scans += 1)) -le 20 ]; do
    # When the namespace ends, the kernel kills all of its processes.
    [ -d "$SHARED_PROC" ] || return 1
    found=$(scan "$SHARED_PROC")
    scan_code=$?
    for limits in $found; do grep -qs '^State:.[^ZX]' "${limits%/*}"/task/*/status && return; done
    # A process that forks and exits can slip past a scan, but then it vanishes or becomes a new zombie.
    if [ "$scan_code" -lt 2 ]; then
      [ "$found" != "$previous" ] || return 1
      previous=$found
    fi
  done
  return 2
}

# Waits for the tree's first listed process to exit. Unlike a shell loop, `tail` polls without forking.
# The timeout covers a reused pid.
await_exit_of_one() {
  timeout --foreground 600 tail --pid="$(host_pids | head -n 1)" -s 1 -f /dev/null 2>/dev/null
}

signal_namespace() { timeout -s KILL 2 $ENTER sh -c "(kill -$1 -1); :" 2>/dev/null; }

# Kills the tree, and returns only when it is certainly gone.
end_tree() {
  passes=0
  while tree_state; [ $? != 1 ]; do
    if [ -n "${TREE_CGROUP-}" ]; then
      { echo 0 >"$TREE_CGROUP/pids.max"; } 2>/dev/null
    elif [ $((passes += 1)) -gt 3 ]; then
      # Processes are forking faster than they can be found. The kernel can pause a whole namespace atomically.
      signal_namespace STOP
    fi
    kill -KILL $(host_pids) 2>/dev/null
    sleep 0.01
  done
  [ "$passes" -le 3 ] || signal_namespace CONT
}
