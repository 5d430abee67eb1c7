{{/* Short enough to take the suffix "-admin". */}}
{{- define "a2a-gateway.name" -}}
{{- $name := contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) -}}
{{- $name | trunc 57 | trimSuffix "-" -}}
{{- end }}

{{- define "a2a-gateway.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "a2a-gateway.labels" -}}
{{ include "a2a-gateway.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "a2a-gateway.config" -}}
[server]
listen = "0.0.0.0:8443"
public_url = {{ required "publicUrl is required" .Values.publicUrl | quote }}
tls = {{ .Values.tls.enabled | ternary `{ cert = "tls/tls.crt", key = "tls/tls.key" }` "false" }}
drain_delay = "{{ int .Values.drainDelaySeconds }}s"
drain = "{{ int .Values.drainSeconds }}s"
{{ .Values.serverConfig }}

[admin]
listen = "0.0.0.0:9090"
hosts = {{ toJson .Values.adminHosts }}

[store]
{{- if .Values.store.url }}
url = {{ toJson .Values.store.url }}
{{- else }}
url = "file:/var/lib/a2a-gateway/state"
max_size = {{ quote .Values.store.embedded.maxSize }}
{{- end }}
{{ .Values.store.config }}

{{ required "config is required: at least one issuer and one agent" .Values.config }}
{{- end }}
