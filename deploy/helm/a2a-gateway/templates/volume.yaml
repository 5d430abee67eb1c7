{{- if not .Values.store.url }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "a2a-gateway.name" . }}
  labels: {{- include "a2a-gateway.labels" . | nindent 4 }}
  annotations:
    # It holds who owns each task, which an uninstall should not lose.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.store.embedded.storageClassName }}
  storageClassName: {{ . }}
  {{- end }}
  resources:
    requests: {storage: {{ .Values.store.embedded.volumeSize }}}
{{- end }}
