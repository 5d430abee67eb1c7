# Two gateways that share Valkey, in front of two sample agents, watched by Prometheus and Grafana.
#
#   export JWT_SECRET=$(openssl rand -hex 32)
#   docker compose up --build --detach
#   TOKEN=$(docker compose exec -T gateway-1 a2a-gateway token --subject me)
#   curl http://localhost:8081/agents -H "Authorization: Bearer $TOKEN"
#
# Gateways: 8081 and 8082. Their status pages: 9091 and 9092. Prometheus: 9090. Grafana: 3000. All on loopback.

name: a2a-gateway

x-locked-down: &locked-down
  image: a2a-gateway
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-gateway: &gateway
  <<: *locked-down
  environment:
    JWT_SECRET: ${JWT_SECRET:?set it to 32 or more random characters}
  # The folder and not the file, so that a gateway sees an editor replace the file, and reloads.
  volumes: [".:/etc/a2a-gateway:ro"]
  # Longer than server.drain.
  stop_grace_period: 75s
  depends_on:
    valkey: {condition: service_healthy}

services:
  gateway-1:
    <<: *gateway
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    ports: ["127.0.0.1:8081:8080", "127.0.0.1:9091:9090"]

  gateway-2:
    <<: *gateway
    ports: ["127.0.0.1:8082:8080", "127.0.0.1:9092:9090"]

  modern:
    <<: *locked-down
    init: true
    command: [demo, --sample, modern, --listen, "0.0.0.0:8080"]

  classic:
    <<: *locked-down
    init: true
    command: [demo, --sample, classic, --listen, "0.0.0.0:8080"]

  valkey:
    image: valkey/valkey:8-alpine
    # An evicted key is a lost task.
    command: [valkey-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    volumes: ["valkey:/data"]
    healthcheck: {test: [CMD, valkey-cli, ping], interval: 2s, retries: 15}
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/dashboard.json
    volumes:
      - ./grafana-datasource.yml:/etc/grafana/provisioning/datasources/prometheus.yml:ro
      - ./grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/a2a-gateway.yml:ro
      - ../grafana:/etc/grafana/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]
    restart: unless-stopped

volumes:
  valkey:
  prometheus:
