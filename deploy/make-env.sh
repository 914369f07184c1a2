#!/bin/sh
# Writes the passwords that docker-compose.yml needs to a .env file in the same folder as docker-compose.yml.
set -eu
cd "$(dirname "$0")/.."

if [ -e .env ]; then
  echo "$PWD/.env exists, and the databases may depend on its passwords. Move it away to get new ones." >&2
  exit 1
fi

umask 077
set -C
for name in POSTGRES_PASSWORD TEMPORAL_DB_PASSWORD LEDGER_PASSWORD S3_ACCESS_KEY_ID S3_SECRET_ACCESS_KEY; do
  # Hexadecimal needs no escaping in a URL or in YAML.
  echo "$name=$(od -An -v -N24 -tx1 /dev/urandom | tr -d ' \n')"
done >.env
echo "Wrote $PWD/.env"
