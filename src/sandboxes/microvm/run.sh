# Runs one VM, in its folder, and lasts as long as the VM does. The arguments are the jail's command line.
# CGROUP_FILES has one path on each line. SAVED_MEMORY is a file, or /dev/null for a cold boot.
set -ef
echo $$ >pid
# A FIFO that is held open keeps what a worker writes before the hypervisor has opened it. When this script
# ends, the worker reads the end of the file.
exec 5<>agent.in 6<>agent.out 7<>control.in 8<>control.out
IFS='
'
# Newer QEMU reads saved memory only from a pipe. The copy into it does not count against the VM's limits.
cat "$SAVED_MEMORY" 2>/dev/null | {
  for file in $CGROUP_FILES; do echo 0 >"$file"; done
  echo started
  exec >&- 2>/dev/null
  # Only the end of the console is kept, since the guest can print without limit.
  "$@" 4<&0 </dev/null 2>&1 5>&- 6>&- 7>&- 8>&- | tail -c 4000 >console
}
