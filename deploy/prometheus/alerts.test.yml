rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: only a gateway's job counts as down
    interval: 1m
    input_series:
      - series: 'up{job="a2a-gateway", instance="a"}'
        values: 0x5
      - series: 'up{job="other", instance="b"}'
        values: 0x5
    alert_rule_test:
      - {alertname: A2AGatewayDown, eval_time: 1m, exp_alerts: []}
      - alertname: A2AGatewayDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: a2a-gateway, instance: a}
            exp_annotations:
              summary: "a cannot be scraped."

  - name: an agent is down only when every replica is
    interval: 1m
    input_series:
      - series: 'a2a_gateway_upstream_healthy{agent="down", replica="a"}'
        values: 0x20
      - series: 'a2a_gateway_upstream_healthy{agent="half", replica="a"}'
        values: 0x20
      - series: 'a2a_gateway_upstream_healthy{agent="half", replica="b"}'
        values: 1x20
    alert_rule_test:
      - {alertname: A2AGatewayAgentDown, eval_time: 1m, exp_alerts: []}
      - alertname: A2AGatewayAgentDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, agent: down}
            exp_annotations:
              summary: "No replica of down answers. The log's replica_ejected has the cause."

  - name: a replica is reported only while its agent is up
    interval: 1m
    input_series:
      - series: 'a2a_gateway_upstream_healthy{agent="down", replica="a"}'
        values: 0x20
      - series: 'a2a_gateway_upstream_healthy{agent="half", replica="a"}'
        values: 0x20
      - series: 'a2a_gateway_upstream_healthy{agent="half", replica="b"}'
        values: 1x20
    alert_rule_test:
      - {alertname: A2AGatewayReplicaDown, eval_time: 9m, exp_alerts: []}
      - alertname: A2AGatewayReplicaDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, agent: half, replica: a}
            exp_annotations:
              summary: "a of half is out of rotation, and its tasks with it."

  - name: failures count, and rejections do not
    interval: 1m
    input_series:
      - series: 'a2a_gateway_requests_total{agent="a", outcome="failed"}'
        values: 0+10x20
      - series: 'a2a_gateway_requests_total{agent="a", outcome="success"}'
        values: 0+90x20
      - series: 'a2a_gateway_requests_total{agent="b", outcome="failed"}'
        values: 0+1x20
      - series: 'a2a_gateway_requests_total{agent="b", outcome="rejected"}'
        values: 0+99x20
    alert_rule_test:
      - {alertname: A2AGatewayRequestsFailing, eval_time: 9m, exp_alerts: []}
      - alertname: A2AGatewayRequestsFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, agent: a}
            exp_annotations:
              summary: "10% of requests to a fail. See the status page."

  - name: shedding load is not rate limiting
    interval: 1m
    input_series:
      - series: 'a2a_gateway_rejections_total{instance="a", reason="overloaded"}'
        values: 0+1x20
      - series: 'a2a_gateway_rejections_total{instance="b", reason="rate_limited"}'
        values: 0+1x20
    alert_rule_test:
      - {alertname: A2AGatewayOverloaded, eval_time: 9m, exp_alerts: []}
      - alertname: A2AGatewayOverloaded
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, reason: overloaded}
            exp_annotations:
              summary: "a sheds load. Raise server.memory or the file limit, or add a gateway."

  - name: the store goes down
    interval: 1m
    input_series:
      - series: 'a2a_gateway_store_up{instance="a"}'
        values: 1 1 0 0 0
    alert_rule_test:
      - {alertname: A2AGatewayStoreUnavailable, eval_time: 2m, exp_alerts: []}
      - alertname: A2AGatewayStoreUnavailable
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: "The store of a is down or full, so new tasks get 503."

  - name: one store error is not an outage
    interval: 1m
    input_series:
      - series: 'a2a_gateway_store_errors_total{instance="a"}'
        values: 0+5x10
      - series: 'a2a_gateway_store_errors_total{instance="b"}'
        values: 0 1x10
    alert_rule_test:
      - {alertname: A2AGatewayStoreErrors, eval_time: 4m, exp_alerts: []}
      - alertname: A2AGatewayStoreErrors
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: "Calls from a to its store keep failing."

  - name: the store is damaged at the start, and Redis may evict
    interval: 1m
    input_series:
      - series: 'a2a_gateway_store_damage_total{instance="a"}'
        values: 1x90
      - series: 'a2a_gateway_store_damage_total{instance="b"}'
        values: 0x70 1x20
      - series: 'a2a_gateway_store_may_evict{instance="a"}'
        values: 0 1
    alert_rule_test:
      - alertname: A2AGatewayStoreDamaged
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: "The store of a is damaged or has lost writes. See store_damaged in its log."
      - alertname: A2AGatewayStoreDamaged
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: critical, instance: b}
            exp_annotations:
              summary: "The store of b is damaged or has lost writes. See store_damaged in its log."
      - {alertname: A2AGatewayStoreMayEvict, eval_time: 0m, exp_alerts: []}
      - alertname: A2AGatewayStoreMayEvict
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "The Redis of a may evict tasks. Set maxmemory-policy to noeviction."

  - name: a certificate nears its end, and no TLS is no alert
    interval: 1m
    input_series:
      - series: 'a2a_gateway_certificate_expiry_timestamp_seconds{instance="a"}'
        values: 86400x20
      - series: 'a2a_gateway_certificate_expiry_timestamp_seconds{instance="b"}'
        values: 8640000x20
      - series: 'a2a_gateway_certificate_expiry_timestamp_seconds{instance="c"}'
        values: 0x20
    alert_rule_test:
      - {alertname: A2AGatewayCertificateExpiring, eval_time: 9m, exp_alerts: []}
      - alertname: A2AGatewayCertificateExpiring
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "The certificate of a has less than 14 days left."

  - name: a bad file stays on disk
    interval: 1m
    input_series:
      - series: 'a2a_gateway_last_reload_successful{instance="a"}'
        values: 1 0x10
    alert_rule_test:
      - {alertname: A2AGatewayReloadFailed, eval_time: 4m, exp_alerts: []}
      - alertname: A2AGatewayReloadFailed
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "a refused its new configuration, and would not start again. Run check."

  - name: an issuer that sometimes answers is no alert
    interval: 1m
    input_series:
      - series: 'a2a_gateway_key_refreshes_total{issuer="a", outcome="failure"}'
        values: 0+1x40
      - series: 'a2a_gateway_key_refreshes_total{issuer="b", outcome="failure"}'
        values: 0+1x40
      - series: 'a2a_gateway_key_refreshes_total{issuer="b", outcome="success"}'
        values: 0+1x40
    alert_rule_test:
      - {alertname: A2AGatewayKeyRefreshFailing, eval_time: 29m, exp_alerts: []}
      - alertname: A2AGatewayKeyRefreshFailing
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, issuer: a, outcome: failure}
            exp_annotations:
              summary: "The keys of a cannot be fetched, so tokens under a new key will be refused."

  - name: the first lost notification alerts, for a while
    interval: 1m
    input_series:
      - series: 'a2a_gateway_webhook_notifications_total{outcome="expired"}'
        values: _ _ 1x30
      - series: 'a2a_gateway_webhook_notifications_total{outcome="delivered"}'
        values: 0+1x30
    alert_rule_test:
      - {alertname: A2AGatewayWebhooksLost, eval_time: 25m, exp_alerts: []}
      - alertname: A2AGatewayWebhooksLost
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, outcome: expired}
            exp_annotations:
              summary: "Webhook notifications were expired before their receiver took them."

  - name: the log loses lines
    interval: 1m
    input_series:
      - series: 'a2a_gateway_log_lines_dropped_total{instance="a"}'
        values: 0 0 0 9 9
    alert_rule_test:
      - {alertname: A2AGatewayLogLinesDropped, eval_time: 2m, exp_alerts: []}
      - alertname: A2AGatewayLogLinesDropped
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "The log of a is not read fast enough, and has gaps."
