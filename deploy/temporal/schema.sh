#!/bin/sh
# Creates Temporal's tables, or brings them up to the version of this image.
set -eu

migrate() {
  # setup-schema does not change a database that already has a schema version.
  temporal-sql-tool --database "$1" setup-schema --version 0.0
  temporal-sql-tool --database "$1" update-schema --schema-dir "/etc/temporal/schema/postgresql/v12/$2/versioned"
}

migrate temporal temporal
migrate temporal_visibility visibility
