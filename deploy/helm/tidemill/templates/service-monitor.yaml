{{- if .Values.serviceMonitor.enabled }}
{{- $monitor := .Values.serviceMonitor }}
{{- $scheme := include "tidemill.scheme" . }}
{{- if and (include "tidemill.config" . | fromToml).tokens (not $monitor.tokenSecret) }}
{{- fail "config has tokens, so serviceMonitor.tokenSecret must name one with the role `read`" }}
{{- end }}
{{- if and (eq $scheme "HTTPS") (not $monitor.tlsConfig) }}
{{- fail "config has https = true, so serviceMonitor.tlsConfig must give the certificate's serverName" }}
{{- end -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "tidemill.metadata" (list . "" $monitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "tidemill.workerLabels" . | nindent 6 }}
  endpoints:
    - port: http
      scheme: {{ lower $scheme }}
      interval: {{ $monitor.interval }}
      {{- with $monitor.tokenSecret }}
      authorization:
        credentials: {{- toYaml . | nindent 10 }}
      {{- end }}
      {{- with $monitor.tlsConfig }}
      tlsConfig: {{- toYaml . | nindent 8 }}
      {{- end }}
      relabelings:
        # The alert rules expect this job.
        - {action: replace, targetLabel: job, replacement: tidemill}
        # A pod's address changes with each restart, and its name does not.
        - action: replace
          targetLabel: instance
          sourceLabels: [__meta_kubernetes_namespace, __meta_kubernetes_pod_name]
          separator: /
{{- end }}
