# See docs/helm.md.

image:
  # Required: where you pushed the image that Writ's Dockerfile builds.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The names of Secrets in the release's namespace. The chart makes none, so Helm never stores a secret.
secrets:
  # The files that `writ key generate` writes.
  keys: writ-keys
  # Each key becomes an environment variable: LEDGER_URL, the AWS SDK's, and any other that `config` names.
  env: writ-env
  # Optional. Each key becomes a file in /etc/writ/secrets, such as a client certificate for Temporal.
  files: ""

# writ.yaml, for every role. The chart adds the key files, the gateway's address, host.drainFor and the sandboxes' namespace.
config:
  ledger:
    postgres: ${env:LEDGER_URL}
  temporal:
    # Required: host:port.
    address: ""
    namespace: writ
    encrypt: true
  artifacts:
    s3:
      # Required.
      bucket: ""
  sandbox:
    provider: kubernetes

# Files to put beside writ.yaml, by name, such as Cedar policies and OpenAPI documents.
files: {}

gateway:
  replicas: 2
  resources:
    requests: { cpu: 100m, memory: 384Mi }
  # Holds uploads on their way to S3.
  scratchSize: 10Gi
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podAnnotations: {}

control:
  replicas: 2
  resources:
    requests: { cpu: 100m, memory: 512Mi }
  scratchSize: 1Gi
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podAnnotations: {}

host:
  replicas: 2
  resources:
    requests: { cpu: 250m, memory: 512Mi }
  # How long a host that is told to stop waits for its operations. Commands that run longer go on, and the next pod takes them over.
  drainSeconds: 60
  # Holds the host's identity, its record of started processes, and their output.
  storage:
    size: 20Gi
    # Default: the cluster's default class.
    className: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podAnnotations: {}

sandboxes:
  # Default: the release's full name, then "-sandboxes". Host workers can run commands in every pod there.
  namespace: ""
  createNamespace: true
  # The `hard` of a ResourceQuota for all sandboxes together, such as { pods: 200, limits.memory: 400Gi }.
  quota: {}

service:
  type: ClusterIP
  port: 8080
  annotations: {}

serviceAccount:
  # For a cloud's workload identity, in place of S3 credentials.
  annotations: {}

# The image's user. Set the three ids to null where the cluster assigns them.
podSecurityContext:
  runAsUser: 1000
  runAsGroup: 1000
  fsGroup: 1000

# More environment variables for every role, as in a container's `env`.
env: []
