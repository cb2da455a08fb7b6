{{- define "sandmoat.usualConfig" -}}
accept: {{ toJson .Values.accept }}
log: {format: json}
server:
  listen: 0.0.0.0:7800
  admin_keys: [{file: /run/keys/admin.key}]
  tls: {certificate: /run/tls/tls.crt, key: {file: /run/tls/tls.key}}
ca:
  control: {certificate: /run/keys/control.crt, key: {file: /run/keys/control.key}}
  interception: {certificate: /run/keys/interception.crt, key: {file: /run/keys/interception.key}}
identity: {{ toJson .Values.identity }}
warm_pool: {{ toJson .Values.warmPool }}
plugins: {runtime: k8s-runtime, store: postgres-store, services: []}
plugin:
  postgres-store:
    url: {file: /run/database/url}
  k8s-runtime:
    mode: {{ .Values.mode }}
    address: {{ .Release.Name }}-exits.{{ .Release.Namespace }}.svc
    image: {{ required "images.sandbox is required" .Values.images.sandbox | quote }}
    guest_image: {{ required "images.host is required" .Values.images.host | quote }}
    pull_policy: {{ .Values.images.pullPolicy }}
    pull_secrets: {{ toJson .Values.images.pullSecrets }}
    namespace_prefix: {{ include "sandmoat.prefix" . | quote }}
    host_labels: [app.kubernetes.io/name=sandmoat, app.kubernetes.io/instance={{ .Release.Name }}]
    role: {{ include "sandmoat.globalName" . }}.project
    service_account: {{ .Release.Name | quote }}
    quota_factor: {{ max 6 (add .Values.replicas 2) }} # So that the usual scaling restarts no host.
{{- end -}}

{{- define "sandmoat.config" -}}
{{- $ours := dict "mode" "mode" "pull_secrets" "images.pullSecrets" "namespace_prefix" "namespacePrefix" "port" "" "address" "" "host_labels" "" "role" "" "service_account" "" }}
{{- range $key, $value := $ours }}
{{- if hasKey (dig "plugin" "k8s-runtime" dict $.Values.config | default dict) $key }}
{{- fail (printf "config.plugin.k8s-runtime.%s would not fit the rest of the chart%s" $key (empty $value | ternary "" (print "; set the value " $value))) }}
{{- end }}
{{- end }}
{{- $config := mergeOverwrite (include "sandmoat.usualConfig" . | fromYaml) (deepCopy .Values.config) -}}
{{- if and (has "drive" $config.plugins.services) (not (dig "drive" "bucket" "" $config.plugin)) (not (dig "drive" "folder" "" $config.plugin)) }}
{{- fail "a drive in the state folder would die with its Pod: give config.plugin.drive a bucket, or a folder in volumeMounts" }}
{{- end }}
{{- /* Snapshots in the state folder would die with their Pod too, so without another place nothing is kept. */}}
{{- if not (or (dig "storage" "bucket" "" $config) (dig "storage" "folder" "" $config)) }}
{{- $_ := set $config "storage" (dict "enabled" false) }}
{{- end }}
{{- range $key, $value := $config }}
{{- if not (kindIs "map" $value) }}
{{ toRawJson $key }} = {{ include "sandmoat.value" $value }}
{{- end }}
{{- end }}
{{- range $name, $table := $config }}
{{- if kindIs "map" $table }}

[{{ toRawJson $name }}]
{{- range $key, $value := $table }}
{{ toRawJson $key }} = {{ include "sandmoat.value" $value }}
{{- end }}
{{- end }}
{{- end }}
{{- end -}}
