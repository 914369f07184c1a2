#!/bin/sh
# Stands in for Temporal's schema tool, which no package has. It only proves that the login can make tables in the database.
set -eu
[ "$1" = --database ]
PGPASSWORD=$SQL_PASSWORD exec psql --host "$SQL_HOST" --port "$SQL_PORT" --username "$SQL_USER" --dbname "$2" \
  --set ON_ERROR_STOP=1 --command 'CREATE TABLE IF NOT EXISTS schema_version ()'
