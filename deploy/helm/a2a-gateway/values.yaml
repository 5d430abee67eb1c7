# example-values.yaml has a whole installation.

image:
  # Required. Build deploy/Dockerfile, and push it to a registry of yours.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# More than one needs store.url.
replicas: 1

# Required: what cards tell clients to call.
publicUrl: ""

tls:
  # false behind an ingress or a balancer that terminates TLS.
  enabled: true
  # A kubernetes.io/tls Secret. A renewed certificate is taken up without a restart.
  secretName: ""

# Required: gateway.toml, less [server], [admin] and [store], which the chart writes. A change needs no restart.
config: ""

# Further TOML lines for [server], such as trusted_proxies = ["10.0.0.0/8"].
serverConfig: ""

# The host names that the status page answers to, beside localhost and IP addresses.
adminHosts: []

# A Secret whose keys become files beside gateway.toml. Name one as { file = "KEY" }. A change needs no restart.
secretName: ""

# For { env = "NAME" } secrets and OTEL_* variables.
env: []
envFrom: []

store:
  # redis:// or rediss://, or a list of sentinels or cluster nodes. Empty means the embedded store, on a volume.
  url: ""
  # Further TOML lines for [store], such as password = { file = "redis-password" }.
  config: ""
  embedded:
    # Past this no new task is taken. Leave the volume room for compaction.
    maxSize: 20GiB
    volumeSize: 40Gi
    storageClassName: ""

# The pod's grace period is these two and 15 seconds.
# The embedded store's one pod stops before the next starts, so there a drain is also downtime.
drainDelaySeconds: 5
drainSeconds: 300

service:
  type: ClusterIP
  # Default: 443, or 80 without TLS.
  port: null
  annotations: {}

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

serviceMonitor:
  # Needs the Prometheus Operator.
  enabled: false
  interval: 15s
  labels: {}

# Buffered bodies take at most a quarter of the memory limit.
resources:
  requests: {cpu: 250m, memory: 256Mi}
  limits: {memory: 1Gi}

podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
