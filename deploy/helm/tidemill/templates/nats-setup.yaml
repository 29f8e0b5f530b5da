{{- define "tidemill.setupPod" -}}
{{- $config := include "tidemill.config" . }}
{{- $secrets := (fromToml $config).cluster | include "tidemill.secrets" }}
{{- $labels := include "tidemill.release" . | fromYaml | merge (dict "app.kubernetes.io/component" "nats-setup") -}}
metadata:
  labels: {{- merge $labels .Values.podLabels | toYaml | nindent 4 }}
  annotations: {{- merge (dict "checksum/config" (sha256sum $config)) .Values.podAnnotations | toYaml | nindent 4 }}
spec:
  {{- include "tidemill.pod" . | nindent 2 }}
  restartPolicy: Never
  containers:
    - name: nats-setup
      {{- include "tidemill.container" . | nindent 6 }}
      args: [nats-setup, --config, /etc/tidemill/tidemill.toml]
      env:
        # The CUDA image would otherwise be given every card of its node.
        - {name: NVIDIA_VISIBLE_DEVICES, value: void}
        {{- with .Values.env }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      resources:
        requests: {cpu: 100m, memory: 128Mi}
        limits: {cpu: "1", memory: 512Mi}
      volumeMounts: {{- include "tidemill.mounts" $secrets | nindent 8 }}
  volumes:
    {{- include "tidemill.volumes" (list . $secrets) | nindent 4 }}
    - {name: data, emptyDir: {}}
{{- end }}

{{- if and .Values.natsSetup.enabled (hasKey (include "tidemill.config" . | fromToml) "cluster") }}
{{- $pod := include "tidemill.setupPod" . -}}
# Not a hook: `helm --wait` runs those once the workers are ready, and the workers wait for this. A job cannot be
# changed, so each change and each upgrade gives it a new name.
apiVersion: batch/v1
kind: Job
metadata: {{- include "tidemill.metadata" (list . (print $pod .Release.Revision | sha256sum | trunc 8 | print "-setup-") dict) | nindent 2 }}
spec:
  backoffLimit: 10
  template: {{- $pod | nindent 4 }}
{{- end }}
