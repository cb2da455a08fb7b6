apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "sandmoat.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "sandmoat.labels" . | nindent 4 }}
  ports: [{name: api, port: {{ .Values.service.port }}, targetPort: api, appProtocol: https}]
---
# For sandboxes alone. They keep its address for life, so deleting it cuts off those that are running.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-exits
  labels: {{- include "sandmoat.labels" . | nindent 4 }}
spec:
  ipFamilies: [IPv4]
  selector: {{- include "sandmoat.labels" . | nindent 4 }}
  ports:
    - {name: gateway, port: 7810}
    - {name: broker, port: 7811}
    - {name: canary, port: 7812}
