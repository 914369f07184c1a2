#!/bin/sh
# Prepares a sandbox's data, then executes the holder command in its arguments (see holder.ts).
# A second run, as after a reboot, keeps the data.
#   FOLDER           the sandbox's folder
#   OWNER            the uid that the sandbox runs as, when Writ is root
#   BLANK, IMAGE_KB  when set, the data lives in a filesystem of this size: a hard disk limit
#   OVERLAY          when set, the options for mounting the workspace and the home as overlays on those in ./base
set -eu
# Entering another sandbox's mount namespace resets the working directory.
cd "$FOLDER"

make_folders() {
  install -d ${OWNER:+-o "$OWNER" -g "$OWNER"} data/workspace data/home data/tmp data/shm data/run
}

# Formatting is slower than copying, so each size is formatted once. An empty image takes about 100 kB.
make_blank() {
  make_folders
  truncate -s "${IMAGE_KB}K" blank.img
  mkfs.ext4 -q -d data -m 0 -b 4096 -i 8192 -I 256 -J size=4 -O ^resize_inode,sparse_super2 \
    -E nodiscard,lazy_itable_init=1,lazy_journal_init=1,num_backup_sb=0 blank.img
  mkdir -p "${BLANK%/*}"
  mv blank.img "$BLANK"
}

if [ -n "${BLANK-}" ]; then
  [ -e "$BLANK" ] || make_blank
  [ -e disk.img ] || cp --sparse=always "$BLANK" disk.img
  # This mount namespace is private, so the mount ends with the sandbox's last process.
  # With noatime, reading writes nothing, and so is safe while the host's disk is full.
  mount -n -t ext4 -o loop,nosuid,nodev,noatime,noinit_itable disk.img data
fi
[ -d data/run ] || make_folders

for part in ${OVERLAY:+workspace home}; do
  [ -e "base/$part" ] || [ -L "base/$part" ] || continue
  mkdir -p "data/$part.work"
  mount -n -t overlay -o "$OVERLAY,nosuid,nodev,lowerdir=base/$part,upperdir=data/$part,workdir=data/$part.work" \
    overlay "data/$part"
done

exec "$@"
