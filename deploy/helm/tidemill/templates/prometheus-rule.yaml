{{- if .Values.prometheusRule.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "tidemill.metadata" (list . "" .Values.prometheusRule.labels) | nindent 2 }}
spec: {{- .Files.Get "files/alerts.yml" | nindent 2 }}
{{- end }}
