{{- define "sandmoat.labels" -}}
app.kubernetes.io/name: sandmoat
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* Takes the chart, the name of a value and its labels. The Services and the sandboxes' policy select by ours. */}}
{{- define "sandmoat.labelsWith" -}}
{{- $ours := include "sandmoat.labels" (first .) | fromYaml -}}
{{- range $key, $_ := last . -}}
  {{- if hasKey $ours $key }}{{ fail (printf "%s cannot set %s, which the chart selects by" (index $ 1) $key) }}{{ end -}}
{{- end -}}
{{ merge $ours (last . | default dict) | toYaml }}
{{- end -}}

{{- define "sandmoat.securityContext" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end -}}

{{/* One of the operator's containers. It is as confined as the host, unless it has a securityContext of its own. */}}
{{- define "sandmoat.container" -}}
{{- $container := deepCopy . -}}
{{- if not (hasKey . "securityContext") -}}
  {{- $_ := set $container "securityContext" (include "sandmoat.securityContext" . | fromYaml) -}}
{{- end -}}
{{ toJson $container }}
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
