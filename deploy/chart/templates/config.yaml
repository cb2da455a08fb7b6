apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "sandmoat.labels" . | nindent 4 }}
data:
  sandmoat.toml: | {{- include "sandmoat.config" . | trim | nindent 4 }}
