#!/bin/sh
# Stands in for Temporal's server with the development server, which keeps its data in SQLite and not in PostgreSQL.
set -eu

if [ -n "${DYNAMIC_CONFIG_FILE_PATH:-}" ]; then
  settings=$(awk '/^[a-z].*:$/ { sub(/:$/, ""); key = $0 } /- value:/ { print key "=" $3 }' "$DYNAMIC_CONFIG_FILE_PATH")
  for setting in $settings; do set -- "$@" --dynamic-config-value "$setting"; done
fi
exec temporal server start-dev --ip "${BIND_ON_IP:-0.0.0.0}" --log-level "${LOG_LEVEL:-warn}" \
  --db-filename /var/lib/temporal/temporal.db --sqlite-pragma journal_mode=WAL "$@"
