#!/bin/sh
# Usage: boot.sh FOLDER COMMAND...
# Runs COMMAND in namespaces and cgroups of its own. When COMMAND ends, the kernel ends every process of the PID
# namespace and drops its mounts, and this script removes the cgroups and FOLDER.
set -eu

if [ "$1" = --inside ]; then
  folder=$2
  shift 2
  controllers=$(cat "$folder/controllers")
  mount -t tmpfs cgroups /sys/fs/cgroup
  for controller in $controllers; do
    mkdir "/sys/fs/cgroup/${controller#name=}"
    mount -t cgroup -o "$controller" cgroup "/sys/fs/cgroup/${controller#name=}"
  done
  for path in /run /var/lib /var/log; do mount -t tmpfs scratch "$path"; done
  # The kubelet insists on writing these settings, which belong to the whole machine. It gets copies.
  for setting in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
    kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
    cat "/proc/sys/$setting" >"/run/${setting##*/}"
    mount --bind "/run/${setting##*/}" "/proc/sys/$setting"
  done
  mount --make-rshared /
  # Not `exec`: this shell stays as PID 1, to reap orphans.
  "$@"
  exit
fi

folder=$1
# Each cgroup v1 hierarchy that is mounted, as CONTROLLER:FOLDER of a new cgroup below this process's own.
groups=$(while IFS=: read -r _ controller own; do
  mount=/sys/fs/cgroup/${controller#name=}
  if [ -n "$controller" ] && [ -d "$mount" ]; then echo "$controller:$mount${own%/}/${folder##*/}"; fi
done </proc/self/cgroup)

clean_up() {
  for group in $groups; do find "${group#*:}" -depth -type d -delete || true; done
  rm -rf "$folder"
}
trap clean_up EXIT

for group in $groups; do
  path=${group#*:}
  echo "${group%%:*}" >>"$folder/controllers"
  mkdir "$path"
  for file in cpuset.cpus cpuset.mems; do
    if [ -e "$path/$file" ]; then cat "$path/../$file" >"$path/$file"; fi
  done
done

(
  for group in $groups; do echo 0 >"${group#*:}/cgroup.procs"; done
  exec unshare --net --mount --cgroup --uts --ipc --pid --kill-child --mount-proc sh "$0" --inside "$@"
)
