{{/* At most 46 characters, so that the job's name and the pods' labels fit in 63. A Service's starts with a letter. */}}
{{- define "tidemill.name" -}}
{{- $name := contains "tidemill" .Release.Name | ternary .Release.Name (print .Release.Name "-tidemill") -}}
{{- $name = regexReplaceAll "^[0-9]" $name "t-${0}" -}}
{{- if gt (len $name) 46 -}}
{{- $name = printf "%s-%s" (trunc 39 $name | trimSuffix "-") (sha256sum $name | trunc 6) -}}
{{- end -}}
{{- $name | replace "." "-" -}}
{{- end }}

{{- define "tidemill.release" -}}
app.kubernetes.io/name: tidemill
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{- define "tidemill.workerLabels" -}}
{{ include "tidemill.release" . }}
app.kubernetes.io/component: worker
{{- end }}

{{/* Takes a list: the root, what follows the name, and more labels. */}}
{{- define "tidemill.metadata" -}}
{{- $root := first . -}}
{{- $labels := include "tidemill.release" $root | fromYaml -}}
{{- $_ := set $labels "app.kubernetes.io/version" $root.Chart.AppVersion -}}
{{- $_ := set $labels "app.kubernetes.io/managed-by" $root.Release.Service -}}
name: {{ include "tidemill.name" $root }}{{ index . 1 }}
namespace: {{ quote $root.Release.Namespace }}
labels: {{- merge $labels (index . 2 | default dict) | toYaml | nindent 2 }}
{{- end }}
