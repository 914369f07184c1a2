# Writ's roles as separate containers. See docs/compose.md.
name: writ

x-health: &health
  interval: 5s
  timeout: 5s
  retries: 6
  start_period: 60s

x-writ: &writ
  build: .
  restart: unless-stopped
  # A sandbox's processes are detached from the worker, so something else must reap them.
  init: true
  stop_grace_period: 30s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    LEDGER_PASSWORD: &ledger-password ${LEDGER_PASSWORD:?run deploy/make-env.sh}
    S3_ACCESS_KEY_ID: &s3-key-id ${S3_ACCESS_KEY_ID:?run deploy/make-env.sh}
    S3_SECRET_ACCESS_KEY: &s3-secret ${S3_SECRET_ACCESS_KEY:?run deploy/make-env.sh}
    # For links to the console and to Temporal's UI.
    WRIT_PORT: ${WRIT_PORT:-8080}
    TEMPORAL_UI_PORT: ${TEMPORAL_UI_PORT:-8233}

x-config: &config ./deploy/writ.yaml:/var/lib/writ/writ.yaml:ro

x-worker: &worker
  <<: *writ
  depends_on:
    # It makes the keys.
    gateway: { condition: service_healthy }
  healthcheck:
    <<: *health
    test: [CMD, curl, -fsS, "http://127.0.0.1:8081/healthz"]

x-host: &host
  <<: *worker
  command: [worker, --role, host, --health-port, "8081"]
  # Longer than host.drainFor in writ.yaml.
  stop_grace_period: 90s
  depends_on:
    gateway: { condition: service_healthy }
    # A host that drains needs the control worker, which therefore stops after it.
    control: { condition: service_healthy }
  # What bubblewrap needs to make user namespaces, to mount in them, and to mount a new /proc.
  security_opt:
    - no-new-privileges:true
    - seccomp=unconfined
    - apparmor=unconfined
    - systempaths=unconfined

x-temporal-tools: &temporal-tools
  image: temporalio/admin-tools:1.31.0
  volumes: ["./deploy/temporal:/deploy:ro"]

services:
  postgres:
    image: postgres:17.9-bookworm
    restart: unless-stopped
    # Temporal's pools alone can pass the default of 100.
    command: [postgres, -c, max_connections=300]
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run deploy/make-env.sh}
      TEMPORAL_DB_PASSWORD: &temporal-password ${TEMPORAL_DB_PASSWORD:?run deploy/make-env.sh}
      LEDGER_PASSWORD: *ledger-password
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./deploy/databases.sql:/docker-entrypoint-initdb.d/databases.sql:ro
    healthcheck:
      <<: *health
      # Over TCP, since the Unix socket already answers while the databases are being made.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, postgres]

  temporal-schema:
    <<: *temporal-tools
    command: [sh, /deploy/schema.sh]
    environment:
      SQL_PLUGIN: postgres12
      SQL_HOST: postgres
      SQL_PORT: "5432"
      SQL_USER: temporal
      SQL_PASSWORD: *temporal-password
    depends_on:
      postgres: { condition: service_healthy }

  temporal:
    image: temporalio/server:1.31.0
    restart: unless-stopped
    environment:
      DB: postgres12
      DB_PORT: "5432"
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: temporal
      POSTGRES_PWD: *temporal-password
      BIND_ON_IP: 0.0.0.0
      DYNAMIC_CONFIG_FILE_PATH: /deploy/dynamic-config.yaml
      LOG_LEVEL: warn
    volumes: ["./deploy/temporal:/deploy:ro"]
    depends_on:
      temporal-schema: { condition: service_completed_successfully }
    healthcheck:
      <<: *health
      test: [CMD, nc, -z, 127.0.0.1, "7233"]

  temporal-namespace:
    <<: *temporal-tools
    command: [sh, /deploy/namespace.sh]
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      TEMPORAL_NAMESPACE: writ
    depends_on:
      temporal: { condition: service_healthy }

  temporal-ui:
    image: temporalio/ui:2.49.1
    restart: unless-stopped
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      TEMPORAL_DEFAULT_NAMESPACE: writ
      TEMPORAL_DISABLE_WRITE_ACTIONS: "true"
    ports: ["127.0.0.1:${TEMPORAL_UI_PORT:-8233}:8080"]
    depends_on:
      temporal-namespace: { condition: service_completed_successfully }
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8080/healthz"]

  s3:
    image: &seaweedfs chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command:
      - server
      # The master, volume server and filer ask for no credentials, so they stay inside the container.
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=256
    environment:
      AWS_ACCESS_KEY_ID: *s3-key-id
      AWS_SECRET_ACCESS_KEY: *s3-secret
    volumes: ["s3:/data"]
    healthcheck:
      <<: *health
      test: [CMD, curl, -fsS, "http://127.0.0.1:8333/healthz"]

  s3-bucket:
    image: *seaweedfs
    entrypoint: [sh, /deploy/bucket.sh]
    environment:
      BUCKET_URL: http://s3:8333/writ
      AWS_ACCESS_KEY_ID: *s3-key-id
      AWS_SECRET_ACCESS_KEY: *s3-secret
    volumes: ["./deploy/bucket.sh:/deploy/bucket.sh:ro"]
    depends_on:
      s3: { condition: service_healthy }

  gateway:
    <<: *writ
    command: [gateway]
    ports: ["127.0.0.1:${WRIT_PORT:-8080}:8080"]
    volumes:
      - gateway:/var/lib/writ
      - *config
      - keys:/var/lib/writ-keys
      - audit-key:/var/lib/writ-audit-key
    depends_on:
      postgres: { condition: service_healthy }
      temporal-namespace: { condition: service_completed_successfully }
      s3-bucket: { condition: service_completed_successfully }
    healthcheck:
      <<: *health
      test: [CMD, curl, -fsS, "http://127.0.0.1:8080/healthz"]

  control:
    <<: *worker
    command: [worker, --role, control, --health-port, "8081"]
    volumes:
      - control:/var/lib/writ
      - *config
      - keys:/var/lib/writ-keys:ro
      - audit-key:/var/lib/writ-audit-key:ro

  # A host's identity is in its home, so each is a service with a volume of its own, and not a replica.
  host-1:
    <<: *host
    hostname: host-1
    volumes:
      - host-1:/var/lib/writ
      - *config
      - keys:/var/lib/writ-keys:ro

  host-2:
    <<: *host
    hostname: host-2
    volumes:
      - host-2:/var/lib/writ
      - *config
      - keys:/var/lib/writ-keys:ro

volumes:
  postgres:
  s3:
  keys:
  audit-key:
  gateway:
  control:
  host-1:
  host-2:
