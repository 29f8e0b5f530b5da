{{- if .Values.dashboard.enabled -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tidemill.metadata" (list . "-dashboard" .Values.dashboard.labels) | nindent 2 }}
  {{- with .Values.dashboard.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
data: {{- .Files.Get "files/dashboard.json" | dict "tidemill.json" | toYaml | nindent 2 }}
{{- end }}
