# Tested by: promtool test rules alerts.test.yml
groups:
  - name: a2a-gateway
    rules:
      - alert: A2AGatewayDown
        expr: up{job=~".*a2a-gateway.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."

      - alert: A2AGatewayAgentDown
        expr: max by (job, agent) (a2a_gateway_upstream_healthy) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No replica of {{ $labels.agent }} answers. The log's replica_ejected has the cause."

      - alert: A2AGatewayReplicaDown
        expr: |
          min by (job, agent, replica) (a2a_gateway_upstream_healthy) == 0
          and on (job, agent) max by (job, agent) (a2a_gateway_upstream_healthy) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.replica }} of {{ $labels.agent }} is out of rotation, and its tasks with it."

      - alert: A2AGatewayRequestsFailing
        expr: |
          sum by (job, agent) (rate(a2a_gateway_requests_total{outcome="failed"}[5m]))
          / sum by (job, agent) (rate(a2a_gateway_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests to {{ $labels.agent }} fail. See the status page."

      - alert: A2AGatewayOverloaded
        expr: rate(a2a_gateway_rejections_total{reason="overloaded"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} sheds load. Raise server.memory or the file limit, or add a gateway."

      - alert: A2AGatewayStoreUnavailable
        expr: a2a_gateway_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The store of {{ $labels.instance }} is down or full, so new tasks get 503."

      - alert: A2AGatewayStoreErrors
        expr: rate(a2a_gateway_store_errors_total[2m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Calls from {{ $labels.instance }} to its store keep failing."

      - alert: A2AGatewayStoreDamaged
        # What is found at the start is counted before the first scrape, so a new series above 0 counts too.
        expr: >-
          increase(a2a_gateway_store_damage_total[1h]) > 0
          or (a2a_gateway_store_damage_total > 0 unless a2a_gateway_store_damage_total offset 1h)
        labels: {severity: critical}
        annotations:
          summary: "The store of {{ $labels.instance }} is damaged or has lost writes. See store_damaged in its log."

      - alert: A2AGatewayStoreMayEvict
        expr: a2a_gateway_store_may_evict == 1
        labels: {severity: warning}
        annotations:
          summary: "The Redis of {{ $labels.instance }} may evict tasks. Set maxmemory-policy to noeviction."

      - alert: A2AGatewayCertificateExpiring
        expr: (a2a_gateway_certificate_expiry_timestamp_seconds > 0) - time() < 14 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} has less than 14 days left."

      - alert: A2AGatewayReloadFailed
        expr: a2a_gateway_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused its new configuration, and would not start again. Run check."

      - alert: A2AGatewayKeyRefreshFailing
        expr: |
          increase(a2a_gateway_key_refreshes_total{outcome="failure"}[30m]) > 0
          unless ignoring (outcome) increase(a2a_gateway_key_refreshes_total{outcome="success"}[30m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The keys of {{ $labels.issuer }} cannot be fetched, so tokens under a new key will be refused."

      # A series appears with its first count, which increase() does not see.
      - alert: A2AGatewayWebhooksLost
        expr: |
          increase(a2a_gateway_webhook_notifications_total{outcome=~"dropped|expired"}[15m]) > 0
          or (a2a_gateway_webhook_notifications_total{outcome=~"dropped|expired"} > 0
            unless a2a_gateway_webhook_notifications_total offset 15m)
        labels: {severity: warning}
        annotations:
          summary: "Webhook notifications were {{ $labels.outcome }} before their receiver took them."

      - alert: A2AGatewayLogLinesDropped
        expr: increase(a2a_gateway_log_lines_dropped_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The log of {{ $labels.instance }} is not read fast enough, and has gaps."
