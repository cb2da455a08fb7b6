{{- define "sandmoat.labels" -}}
app.kubernetes.io/name: sandmoat
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* For objects that belong to no namespace. */}}
{{- define "sandmoat.globalName" -}}
{{ .Release.Namespace }}.{{ .Release.Name }}
{{- end -}}

{{- define "sandmoat.prefix" -}}
{{ .Values.namespacePrefix | default (printf "%s-" .Release.Name) }}
{{- end -}}

{{- define "sandmoat.keysSecret" -}}
{{ .Values.keys.existingSecret | default (printf "%s-keys" .Release.Name) }}
{{- end -}}

{{- define "sandmoat.tlsSecret" -}}
{{ .Values.tls.existingSecret | default (printf "%s-tls" .Release.Name) }}
{{- end -}}

{{/* One value as TOML. Helm's own toToml would write 3 as 3.0. */}}
{{- define "sandmoat.value" -}}
{{- if kindIs "map" . -}}
  {{- $members := list -}}
  {{- range $key, $value := . -}}
    {{- $members = append $members (printf "%s = %s" (toRawJson $key) (include "sandmoat.value" $value)) -}}
  {{- end -}}
  { {{ join ", " $members }} }
{{- else if kindIs "slice" . -}}
  {{- $items := list -}}
  {{- range . }}{{ $items = append $items (include "sandmoat.value" .) }}{{ end -}}
  [{{ join ", " $items }}]
{{- else if kindIs "invalid" . -}}
  {{- fail "`config` has a key with no value, which TOML cannot hold" -}}
{{- else -}}
  {{ toRawJson . }}
{{- end -}}
{{- end -}}
