import { WORKLOADS_CGROUP } from '../../../guest/protocol/messages.js';

// Scripts for root in the guest. They work on each process tree's cgroup, and not on the parent of them all, so that
// Writ's tools can still start.

/** Ends when every other tree is frozen. A tree may end, and its cgroup go, at any point. */
export const FREEZE = `read -r own </proc/self/cgroup
for try in $(seq 600); do
  is_waiting=
  for tree in ${WORKLOADS_CGROUP}/*/; do
    [ "$tree" != "/sys/fs/cgroup\${own#0::}/" ] || continue
    { echo 1 >"$tree/cgroup.freeze" && grep -q 'frozen 0' "$tree/cgroup.events"; } 2>/dev/null && is_waiting=1
  done
  [ -n "$is_waiting" ] || exit 0
  sleep 0.05
done
echo 'a process could not be frozen' >&2; exit 1`;

export const THAW = `for tree in ${WORKLOADS_CGROUP}/*/; do { echo 0 >"$tree/cgroup.freeze"; } 2>/dev/null; done; exit 0`;

/** Turns the blocks of deleted files back into holes, so that they are not saved. */
export const TRIM = 'sync; fstrim /workspace 2>/dev/null; exit 0';
