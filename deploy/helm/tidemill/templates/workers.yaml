{{- $config := include "tidemill.config" . }}
{{- $fixed := ternary (include "tidemill.fixedConfig" .) $config .Values.reload }}
{{- $secrets := omit (fromToml $config) "models" | include "tidemill.secrets" }}
{{- $scheme := include "tidemill.scheme" . }}
{{- $labels := include "tidemill.workerLabels" . | fromYaml }}
{{- $resources := deepCopy (.Values.resources | default dict) }}
{{- if .Values.gpu.enabled }}
{{- $resources = dict .Values.gpu.resource 1 | dict "limits" | mergeOverwrite $resources }}
{{- end -}}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "tidemill.metadata" (list . "" dict) | nindent 2 }}
spec:
  serviceName: {{ include "tidemill.name" . }}-workers
  replicas: {{ include "tidemill.workers" . }}
  # No worker needs another in order to start, and one that cannot must not hold up the rest.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- toYaml $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- merge dict $labels .Values.podLabels | toYaml | nindent 8 }}
      annotations: {{- merge (dict "checksum/config" (sha256sum $fixed)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- include "tidemill.pod" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ int .Values.terminationGracePeriodSeconds }}
      {{- if and .Values.gpu.enabled .Values.gpu.runtimeClassName }}
      runtimeClassName: {{ quote .Values.gpu.runtimeClassName }}
      {{- end }}
      {{- with .Values.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- toYaml $labels | nindent 14 }}
        {{- end }}
      containers:
        - name: tidemill
          {{- include "tidemill.container" . | nindent 10 }}
          args: [serve, --config, /etc/tidemill/tidemill.toml{{ if .Values.reload }}, --reload-on-change{{ end }}]
          {{- with .Values.env }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: http, containerPort: 9464}
          # A restart cures neither a long recovery nor an absent broker, so only readiness asks /readyz.
          startupProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: {{ div (add .Values.startupSeconds 4) 5 }}
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{- toYaml $resources | nindent 12 }}
          volumeMounts: {{- include "tidemill.mounts" $secrets | nindent 12 }}
      volumes:
        {{- include "tidemill.volumes" (list . $secrets) | nindent 8 }}
  {{- if not .Values.persistence.enabled }}
        - {name: data, emptyDir: {}}
  {{- else }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.persistence.size }}}
  {{- end }}
