# The guest's first process, which the image's initramfs starts with BusyBox. It builds the root filesystem and runs the
# agent. When it ends, the kernel panics and the VM stops.
set -e

device() {
  for block in /sys/block/vd*; do
    read -r serial <"$block/serial" || :
    [ "$serial" != "$1" ] || { echo "/dev/${block##*/}"; return; }
  done
  return 1
}

# A layer over the image, so that these files never count as the workload's changes to the system.
write_own_files() {
  mkdir -p etc/sudoers.d workspace home/writ tmp run proc sys dev .writ .writ-agent .writ-system
  [ -e /image/etc/ssl/certs ] || [ -L /image/etc/ssl/certs ] || mkdir -p etc/ssl/certs
  { grep -sv '^writ:\|^[^:]*:[^:]*:1000:' /image/etc/passwd || echo 'root:*:0:0::/root:/bin/sh'; } >etc/passwd
  { grep -sv '^writ:\|^[^:]*:[^:]*:1000:' /image/etc/group || echo 'root:x:0:'; } >etc/group
  echo 'writ:*:1000:1000::/home/writ:/bin/sh' >>etc/passwd
  echo 'writ:x:1000:' >>etc/group
  printf '127.0.0.1 localhost writ\n::1 localhost\n' >etc/hosts
  echo writ >etc/hostname
  echo "nameserver $NAME_SERVER" >etc/resolv.conf
  # sudo keeps the variables that lead to the proxy.
  printf 'Defaults !env_reset, !use_pty, always_set_home\nwrit ALL=(ALL:ALL) NOPASSWD: ALL\n' >etc/sudoers.d/writ
  chmod 440 etc/sudoers.d/writ
  # The proxy answers only once it has checked a whole package, and apt would give up after 30 seconds.
  [ ! -d /image/etc/apt ] || { mkdir -p etc/apt/apt.conf.d && echo 'Acquire::http::Timeout "3600";' >etc/apt/apt.conf.d/00writ; }
}

mount_root() {
  mkdir -p /image /disk /own /sandbox
  mount -t erofs -o ro "$(device root)" /image
  mount -t ext4 -o noatime,noinit_itable "$(device disk)" /disk
  mkdir -p /disk/system /disk/work /disk/workspace /disk/home /disk/tmp
  (cd /own && write_own_files)
  mount -t overlay -o lowerdir=/own:/image,upperdir=/disk/system,workdir=/disk/work overlay /sandbox
  cd /sandbox
  mount --bind /disk/workspace workspace
  mount --bind /disk/home home/writ
  # Other users need /tmp too, as apt does to check a signature.
  chmod 1777 /disk/tmp
  mount --bind /disk/tmp tmp
  # Without nosuid, a copy of sudo in this folder would still work where Writ has taken root away.
  mount --bind /disk/system .writ-system
  mount -o remount,bind,ro,nosuid,nodev /sandbox/.writ-system
  mount --bind /runtime .writ-agent
  mount -t ext4 -o noatime,noinit_itable,nobarrier,discard "$(device scratch)" .writ
  mount -t tmpfs -o mode=1777 tmpfs run
  mount --bind /sys sys
  mount --bind /dev dev
  mkdir -p dev/pts dev/shm
  mount -t devpts -o ptmxmode=666 devpts dev/pts
  mount -t tmpfs -o mode=1777 tmpfs dev/shm
  ln -s /proc/self/fd dev/fd
  ln -s fd/0 dev/stdin
  ln -s fd/1 dev/stdout
  ln -s fd/2 dev/stderr
  # The root moves, as with switch_root, because the kernel gives no user namespaces to a process under chroot.
  mount --move . /
}

# The workloads' limits leave room for the agent.
limit_workloads() {
  mount -t cgroup2 -o favordynmods cgroup2 /sys/fs/cgroup
  echo '+memory +pids' >/sys/fs/cgroup/cgroup.subtree_control
  mkdir "$WORKLOADS"
  echo "$MEMORY_BYTES" >"$WORKLOADS/memory.max"
  echo "$TASKS" >"$WORKLOADS/pids.max"
}

case ${1-} in
'')
  hostname writ
  ip link set lo up
  echo 0 >/proc/sys/net/ipv4/ip_unprivileged_port_start
  # As on a large host, a program may reserve more memory than its budget, and fails only if it uses that much.
  echo 1 >/proc/sys/vm/overcommit_memory
  # The agent syncs the disk after each action, and the host stops a VM whose agent is stuck for long.
  echo $((64 << 20)) >/proc/sys/vm/dirty_bytes
  until [ -e /dev/vport*p1 ]; do sleep 0.01; done
  exec 3<>"$(echo /dev/vport*p1)"
  until read -r SETTINGS <&3; do sleep 0.01; done
  SETTINGS=$(echo "$SETTINGS" | base64 -d)
  export SETTINGS
  # Node cannot wait for a character device, so two relays join the port to pipes. A PID namespace hides them, and the
  # kernel's threads, from workloads.
  mkfifo /to-agent /from-agent
  dd bs=64k <&3 >/to-agent &
  dd bs=64k </from-agent >&3 &
  unshare -mpf sh "$0" mount </to-agent >/from-agent 3<&- || :
  sync
  ;;
mount)
  eval "$SETTINGS"
  mount_root
  exec chroot . /.writ-agent/bin/sh /.writ-agent/boot start
  ;;
start)
  eval "$SETTINGS"
  PATH=/.writ-agent/bin
  mount -t proc proc /proc
  mount -t tmpfs -o mode=755 tmpfs /etc/ssl/certs
  limit_workloads
  eval "$BEFORE_AGENT"
  eval "exec env -i $VARIABLES /.writ-agent/sh /.writ-agent/start"
  ;;
esac
