{{- if and .Values.podDisruptionBudget.enabled (gt (include "tidemill.workers" . | int) 1) -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "tidemill.metadata" (list . "" dict) | nindent 2 }}
spec:
  maxUnavailable: {{ toJson .Values.podDisruptionBudget.maxUnavailable }}
  selector:
    matchLabels: {{- include "tidemill.workerLabels" . | nindent 6 }}
{{- end }}
