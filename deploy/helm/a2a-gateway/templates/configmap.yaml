apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "a2a-gateway.name" . }}
  labels: {{- include "a2a-gateway.labels" . | nindent 4 }}
data:
  gateway.toml: |
    {{- include "a2a-gateway.config" . | nindent 4 }}
