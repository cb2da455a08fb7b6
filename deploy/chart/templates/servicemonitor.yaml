{{- if .Values.serviceMonitor.enabled }}
{{- $monitor := .Values.serviceMonitor }}
{{- $secret := required "serviceMonitor.keySecret.name is required: a Secret with a key from `sandmoat key create --role metrics`" $monitor.keySecret.name }}
{{- if and (eq $secret (include "sandmoat.keysSecret" .)) (eq $monitor.keySecret.key "admin.key") }}
{{- fail "serviceMonitor.keySecret must not be the admin key: use one from `sandmoat key create --role metrics`" }}
{{- end }}
{{- /* Prometheus calls each Pod by its address, so it must be told which name the certificate has. */}}
{{- $tls := dict "serverName" (printf "%s.%s.svc" .Release.Name .Release.Namespace) }}
{{- $_ := set $tls "ca" (dict "secret" (dict "name" (include "sandmoat.tlsSecret" .) "key" "ca.crt")) }}
{{- range $key, $value := $monitor.tlsConfig }}{{ $_ := set $tls $key $value }}{{ end }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "sandmoat.labelsWith" (list . "serviceMonitor.labels" $monitor.labels) | nindent 4 }}
spec:
  # This selects both Services, but only one has the port `api`.
  selector:
    matchLabels: {{- include "sandmoat.labels" . | nindent 6 }}
  endpoints:
    - port: api
      path: /metrics
      scheme: https
      {{- with $monitor.interval }}
      interval: {{ quote . }}
      {{- end }}
      authorization:
        type: Bearer
        credentials: {name: {{ quote $secret }}, key: {{ quote $monitor.keySecret.key }}}
      tlsConfig: {{ toJson $tls }}
{{- end }}
