# Three gateways that share Valkey: helm install agents deploy/helm/a2a-gateway --values THIS_FILE

image:
  repository: your-registry/a2a-gateway
publicUrl: https://agents.example.com
tls:
  secretName: agents-tls
secretName: agents-secrets

replicas: 3
store:
  url: redis://valkey:6379
  config: |
    password = { file = "valkey-password" }

serviceMonitor:
  enabled: true

config: |
  [[auth.issuers]]
  issuer = "https://login.example.com"
  audience = "agents"

  [agents.research]
  url = "http://research:8080/" # a headless Service
  resolve = "all"               # each of its pods is a replica
  credential = { bearer = { file = "research-token" } }
