-- The PostgreSQL image runs this file through psql once, when its data volume is empty.
\getenv temporal_password TEMPORAL_DB_PASSWORD
\getenv ledger_password LEDGER_PASSWORD

CREATE ROLE temporal LOGIN PASSWORD :'temporal_password';
CREATE DATABASE temporal OWNER temporal;
CREATE DATABASE temporal_visibility OWNER temporal;

CREATE ROLE writ LOGIN PASSWORD :'ledger_password';
CREATE DATABASE writ OWNER writ;

REVOKE ALL ON DATABASE temporal, temporal_visibility, writ FROM PUBLIC;
