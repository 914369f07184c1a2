#!/bin/sh
# Temporal's images are Alpine's, whose `nc` has -z. Debian's BusyBox is built without that option.
[ "$1" = -z ] || exec busybox nc "$@"
shift
exec busybox nc "$@" -e true
