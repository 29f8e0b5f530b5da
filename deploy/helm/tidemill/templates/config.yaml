apiVersion: v1
kind: ConfigMap
metadata: {{- include "tidemill.metadata" (list . "" dict) | nindent 2 }}
data: {{- include "tidemill.config" . | dict "tidemill.toml" | toYaml | nindent 2 }}
