#!/bin/sh
# Readies a sandbox's data, then becomes the holder that its arguments describe.
# Runs in the sandbox's folder. Running it again after a reboot finds the data as it was.
#   OWNER     the uid that the sandbox runs as, when Writ is root
#   IMAGE_KB  when set, the data lives in a filesystem of this size: a hard disk limit
set -eu

if [ -n "${IMAGE_KB-}" ]; then
  if [ ! -e disk.img ]; then
    truncate -s "${IMAGE_KB}K" disk.img
    mkfs.ext4 -q -m 0 -b 4096 -i 8192 -I 256 -J size=4 -O ^resize_inode,sparse_super2 \
      -E nodiscard,lazy_itable_init=1,lazy_journal_init=1,num_backup_sb=0 disk.img
  fi
  # This mount namespace is private, so the mount ends with the sandbox's last process.
  mount -n -t ext4 -o loop,nosuid,nodev,noinit_itable disk.img data
fi

if [ ! -d data/shm ]; then
  install -d ${OWNER:+-o "$OWNER" -g "$OWNER"} data/workspace data/home data/tmp data/shm
fi

exec "$@"
