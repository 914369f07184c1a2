# Every Writ container of docker-compose.yml reads this file.
ledger:
  postgres: postgres://writ:${env:LEDGER_PASSWORD}@postgres:5432/writ
temporal:
  address: temporal:7233
  namespace: writ
  uiUrl: http://127.0.0.1:${env:TEMPORAL_UI_PORT}
  encrypt: true
  keyFile: /var/lib/writ-keys/temporal-key.json
gateway:
  listen: 0.0.0.0
  port: 8080
  url: http://127.0.0.1:${env:WRIT_PORT}
secrets:
  keyFile: /var/lib/writ-keys/secret-key.json
audit:
  # This key has its own volume, so that host containers cannot read it.
  keyFile: /var/lib/writ-audit-key/audit-key.json
artifacts:
  s3:
    bucket: writ
    endpoint: http://s3:8333
    credentials:
      accessKeyId: ${env:S3_ACCESS_KEY_ID}
      secretAccessKey: ${env:S3_SECRET_ACCESS_KEY}
host:
  # Stopping a host's container kills its commands, so the host first waits for them.
  drainFor: 1m
sandbox:
  provider: bubblewrap
