{{/* The user's configuration with what a pod decides. It refuses what would only make the pods fail. */}}
{{- define "tidemill.config" -}}
{{- $config := required "config is required: add --set-file config=tidemill.toml" .Values.config | fromToml -}}
{{- if hasKey $config "Error" -}}
{{- fail (print "config is not TOML: " $config.Error) -}}
{{- end -}}
{{- if not $config.models -}}
{{- fail "config has no [models.NAME]" -}}
{{- end -}}

{{- $server := $config.server | default dict -}}
{{- if not (or $config.tokens $server.allow_anonymous) -}}
{{- fail "a pod listens beyond loopback, so config needs [tokens.NAME], or allow_anonymous = true under [server]" -}}
{{- end -}}
{{- $_ := set $server "grpc" (print .Values.listenAddress ":50051") -}}
{{- $_ := set $server "http" (print .Values.listenAddress ":9464") -}}
{{- $_ := set $server "data_dir" "/var/lib/tidemill/data" -}}
{{- $_ := set $config "server" $server -}}

{{- if hasKey $config "cluster" -}}
{{- if not $config.cluster.urls -}}
{{- fail "config needs `urls` under [cluster], since NATS does not run in the workers' pods" -}}
{{- end -}}
{{- if hasKey $config.cluster "worker" -}}
{{- fail "remove `worker` from [cluster]: each pod takes the number that ends its name" -}}
{{- end -}}
{{- $_ := set $config.cluster "workers" (.Values.workers | default $config.cluster.workers | default 1 | int) -}}
{{- if gt $config.cluster.workers ($config.cluster.partitions | default 24 | int) -}}
{{- fail "there are more workers than `partitions` under [cluster], which is 24 unless it is set" -}}
{{- end -}}
{{- else if gt (int .Values.workers) 1 -}}
{{- fail "several workers need [cluster] in config" -}}
{{- end -}}
{{- toToml $config -}}
{{- end }}

{{/* What a reload cannot change, by the rules of server/app/config/config_changes.cc. */}}
{{- define "tidemill.fixedConfig" -}}
{{- $config := include "tidemill.config" . | fromToml -}}
{{- $fixed := omit $config "tokens" "sinks" "incidents" "models" -}}
{{- $_ := omit $fixed.server "allow_anonymous" "http_api" | set $fixed "server" -}}
{{- with $fixed.server.tls -}}
{{- $_ := set $fixed.server "tls" (omit . "certificate" "key" "client_ca" | merge (dict "mutual" (hasKey . "client_ca"))) -}}
{{- end -}}
{{- if hasKey $fixed "mqtt" -}}
{{- $mqtt := omit $fixed.mqtt "username" "password_file" "password_env" -}}
{{- $_ := omit ($mqtt.tls | default dict) "ca" "certificate" "key" | set $mqtt "tls" | set $fixed "mqtt" -}}
{{- end -}}
{{- if hasKey $fixed "cluster" -}}
{{- range $name, $model := $config.models -}}
{{- $_ := omit $model "output" "history" "alerts" "alert_threshold" | set $fixed (print "models." $name) -}}
{{- end -}}
{{- end -}}
{{- toJson $fixed -}}
{{- end }}

{{- define "tidemill.workers" -}}
{{- include "tidemill.config" . | fromToml | dig "cluster" "workers" 1 -}}
{{- end }}

{{/* HTTP or HTTPS. */}}
{{- define "tidemill.scheme" -}}
{{- include "tidemill.config" . | fromToml | dig "server" "tls" "https" false | ternary "HTTPS" "HTTP" -}}
{{- end }}

{{/* The names of the Secrets that a part of the configuration reads, with spaces between. */}}
{{- define "tidemill.secrets" -}}
{{- $names := list -}}
{{- range regexFindAll `"/secrets/[^/"]*/?` (toJson .) -1 -}}
{{- if not (regexMatch `^"/secrets/[a-z0-9]([-.a-z0-9]*[a-z0-9])?/$` .) -}}
{{- fail (print "config has " . "\", which does not start /secrets/NAME/KEY with the name of a Secret") -}}
{{- end -}}
{{- $names = base . | append $names -}}
{{- end -}}
{{- $names | uniq | sortAlpha | join " " -}}
{{- end }}
