#!/bin/sh
# Creates $TEMPORAL_NAMESPACE unless it exists. Retries, because Temporal opens its port before it is ready.
set -eu

for _ in $(seq 60); do
  temporal operator namespace describe --namespace "$TEMPORAL_NAMESPACE" >/dev/null 2>&1 && exit
  temporal operator namespace create --namespace "$TEMPORAL_NAMESPACE" --retention 24h && exit
  sleep 2
done
echo "Could not create the namespace $TEMPORAL_NAMESPACE. See \`docker compose logs temporal\`." >&2
exit 1
