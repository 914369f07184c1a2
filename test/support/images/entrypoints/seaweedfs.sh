#!/bin/sh
# Stands in for the SeaweedFS image's entrypoint, which gives `server` its folder and sizes its volumes by the free disk.
set -eu
[ "${1:-}" = server ] || exec weed "$@"
shift
exec weed -logtostderr=true server -dir=/data -volume.max=0 "$@"
