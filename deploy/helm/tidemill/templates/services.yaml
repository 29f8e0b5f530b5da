apiVersion: v1
kind: Service
metadata:
  {{- include "tidemill.metadata" (list . "" dict) | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  {{- if eq (include "tidemill.workers" .) "1" }}
  # There is no other to turn to, and without its broker or with a full disk it still answers queries.
  publishNotReadyAddresses: true
  {{- end }}
  selector: {{- include "tidemill.workerLabels" . | nindent 4 }}
  ports:
    - {name: grpc, port: {{ .Values.service.grpcPort }}, targetPort: grpc}
    - {name: http, port: {{ .Values.service.httpPort }}, targetPort: http}
---
# Names each worker, ready or not.
apiVersion: v1
kind: Service
metadata: {{- include "tidemill.metadata" (list . "-workers" (include "tidemill.workerLabels" . | fromYaml)) | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "tidemill.workerLabels" . | nindent 4 }}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
    - {name: http, port: 9464, targetPort: http}
