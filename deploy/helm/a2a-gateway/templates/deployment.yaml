{{- $name := include "a2a-gateway.name" . }}
{{- $embedded := not .Values.store.url }}
{{- if and $embedded (gt (int .Values.replicas) 1) }}
{{- fail "several replicas cannot share the embedded store: set store.url to Redis or Valkey, or replicas to 1" }}
{{- end }}
{{- if hasPrefix "file:" (toString .Values.store.url) }}
{{- fail "leave store.url empty for the embedded store, so that it gets a volume" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "a2a-gateway.labels" . | nindent 4 }}
spec:
  replicas: {{ int .Values.replicas }}
  strategy:
    {{- if $embedded }}
    # Only one process can have the store open.
    type: Recreate
    {{- else }}
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- end }}
  selector:
    matchLabels: {{- include "a2a-gateway.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "a2a-gateway.labels" . | nindent 8 }}
      annotations:
        # Only these can hold what a reload does not take up.
        checksum/restart: {{ list .Values.store .Values.serverConfig | toJson | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      terminationGracePeriodSeconds: {{ add .Values.drainDelaySeconds .Values.drainSeconds 15 }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "a2a-gateway.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: gateway
          image: "{{ required "image.repository is required" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve, --config, /etc/a2a-gateway/gateway.toml]
          env: {{ toJson .Values.env }}
          envFrom: {{ toJson .Values.envFrom }}
          resources: {{ toJson .Values.resources }}
          ports:
            - {name: a2a, containerPort: 8443}
            - {name: admin, containerPort: 9090}
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 1
            failureThreshold: 1800 # A new version may have to upgrade a large store first.
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # No subPath, which would keep changes from reaching the pod.
            - {name: config, mountPath: /etc/a2a-gateway, readOnly: true}
            {{- if $embedded }}
            - {name: state, mountPath: /var/lib/a2a-gateway}
            {{- end }}
      volumes:
        # One volume for the configuration and its secrets, so that they change in one step.
        - name: config
          projected:
            defaultMode: 288 # 0440
            sources:
              - configMap: {name: {{ $name }}}
              {{- if .Values.tls.enabled }}
              - secret:
                  name: {{ required "tls.secretName is required, unless tls.enabled is false" .Values.tls.secretName }}
                  items:
                    - {key: tls.crt, path: tls/tls.crt}
                    - {key: tls.key, path: tls/tls.key}
              {{- end }}
              {{- with .Values.secretName }}
              - secret: {name: {{ . }}}
              {{- end }}
        {{- if $embedded }}
        - name: state
          persistentVolumeClaim: {claimName: {{ $name }}}
        {{- end }}
