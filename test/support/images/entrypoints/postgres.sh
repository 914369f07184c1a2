#!/bin/sh
# Stands in for the PostgreSQL image's entrypoint: makes the cluster on the first start, and runs the init files in it.
set -eu
[ "${1:-}" = postgres ] || exec "$@"

if [ "$(id -u)" = 0 ]; then
  mkdir -p "$PGDATA"
  chown -R postgres:postgres "$PGDATA"
  exec start-stop-daemon -S -c postgres:postgres -x "$0" -- "$@"
fi

if [ ! -e "$PGDATA/PG_VERSION" ]; then
  echo "$POSTGRES_PASSWORD" >/tmp/password
  initdb --pwfile /tmp/password --auth-local trust --encoding UTF8 --no-locale --no-sync
  rm /tmp/password
  echo 'host all all all scram-sha-256' >>"$PGDATA/pg_hba.conf"
  printf '%s\n' "listen_addresses = '*'" "unix_socket_directories = '/tmp'" >>"$PGDATA/postgresql.conf"
  pg_ctl start --options '-c listen_addresses='
  for file in /docker-entrypoint-initdb.d/*.sql; do
    [ ! -e "$file" ] || psql --set ON_ERROR_STOP=1 --file "$file"
  done
  pg_ctl stop
fi
exec "$@"
