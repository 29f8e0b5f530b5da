{{/* What the workers' pods and the job's have in common. */}}

{{- define "tidemill.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- range $key := list "imagePullSecrets" "serviceAccountName" "priorityClassName" "nodeSelector" "tolerations" }}
{{- with get $.Values $key }}
{{ dict $key . | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{- define "tidemill.container" -}}
{{- $repository := required "image.repository is required: build docker/Dockerfile and push it" .Values.image.repository -}}
{{- $tag := .Values.image.tag | default (print .Chart.AppVersion (ternary "-cuda" "" .Values.gpu.enabled)) -}}
image: {{ print $repository ":" $tag | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext: {{- toYaml .Values.securityContext | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/* Takes the result of tidemill.secrets. */}}
{{- define "tidemill.mounts" -}}
- {name: config, mountPath: /etc/tidemill, readOnly: true}
- {name: tmp, mountPath: /tmp}
- {name: data, mountPath: /var/lib/tidemill}
{{- range $number, $name := splitList " " . | compact }}
- {name: secret-{{ $number }}, mountPath: /secrets/{{ $name }}, readOnly: true}
{{- end }}
{{- end }}

{{/* All but `data`. Takes a list: the root, and the result of tidemill.secrets. */}}
{{- define "tidemill.volumes" -}}
- {name: config, configMap: {name: {{ include "tidemill.name" (first .) }}}}
- {name: tmp, emptyDir: {}}
{{- range $number, $name := last . | splitList " " | compact }}
- {name: secret-{{ $number }}, secret: {secretName: {{ quote $name }}, defaultMode: 288}} # 0440
{{- end }}
{{- end }}
