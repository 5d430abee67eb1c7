{{- $tls := .Values.tls.enabled }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "a2a-gateway.name" . }}
  labels: {{- include "a2a-gateway.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "a2a-gateway.selector" . | nindent 4 }}
  ports:
    - name: {{ $tls | ternary "https" "http" }}
      port: {{ .Values.service.port | default ($tls | ternary 443 80) }}
      targetPort: a2a
---
# Apart from the first, so that a load balancer never exposes it.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "a2a-gateway.name" . }}-admin
  labels:
    {{- include "a2a-gateway.labels" . | nindent 4 }}
    app.kubernetes.io/component: admin
spec:
  clusterIP: None
  # A pod that drains is still worth scraping.
  publishNotReadyAddresses: true
  selector: {{- include "a2a-gateway.selector" . | nindent 4 }}
  ports:
    - {name: admin, port: 9090, targetPort: admin}
