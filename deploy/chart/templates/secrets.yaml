{{- if not .Values.keys.existingSecret }}
{{- $name := include "sandmoat.keysSecret" . }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "sandmoat.labels" . | nindent 4 }}
  # Living sandboxes trust these CAs, and they outlast the hosts.
  annotations: {helm.sh/resource-policy: keep}
data:
{{- with lookup "v1" "Secret" .Release.Namespace $name }}
  {{- toYaml .data | nindent 2 }}
{{- else }}
  admin.key: {{ printf "sma_%s" (randAlphaNum 43) | b64enc }}
  {{- range list "control" "interception" }}
  {{- $ca := genCAWithKey (printf "sandmoat %s CA" .) 3650 (genPrivateKey "ecdsa") }}
  {{ . }}.crt: {{ $ca.Cert | b64enc }}
  {{ . }}.key: {{ $ca.Key | b64enc }}
  {{- end }}
{{- end }}
{{- end }}

{{- if not .Values.tls.existingSecret }}
{{- $name := include "sandmoat.tlsSecret" . }}
{{- $service := printf "%s.%s" .Release.Name .Release.Namespace }}
{{- $hosts := concat (list .Release.Name $service (printf "%s.svc" $service) (printf "%s.svc.cluster.local" $service) "localhost") .Values.tls.hosts }}
{{- $kept := lookup "v1" "Secret" .Release.Namespace $name }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: {{ $name }}
  labels: {{- include "sandmoat.labels" . | nindent 4 }}
  annotations: {sandmoat/hosts: {{ join "," $hosts | quote }}}
data:
{{- if eq (dig "metadata" "annotations" "sandmoat/hosts" "" $kept) (join "," $hosts) }}
  {{- toYaml $kept.data | nindent 2 }}
{{- else }}
  {{- $ca := genCAWithKey "sandmoat API CA" 3650 (genPrivateKey "ecdsa") }}
  {{- $addresses := list "127.0.0.1" }}
  {{- $names := list }}
  {{- range $hosts }}
    {{- if regexMatch "^[0-9.]+$|:" . }}{{ $addresses = append $addresses . }}{{ else }}{{ $names = append $names . }}{{ end }}
  {{- end }}
  {{- $server := genSignedCertWithKey .Release.Name $addresses $names 3650 $ca (genPrivateKey "ecdsa") }}
  ca.crt: {{ $ca.Cert | b64enc }}
  tls.crt: {{ $server.Cert | b64enc }}
  tls.key: {{ $server.Key | b64enc }}
{{- end }}
{{- end }}

{{- if not .Values.database.existingSecret }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}-database
  labels: {{- include "sandmoat.labels" . | nindent 4 }}
data:
  url: {{ required "database.url or database.existingSecret is required" .Values.database.url | b64enc }}
{{- end }}
