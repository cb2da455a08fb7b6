apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "sandmoat.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}
  selector:
    matchLabels: {{- include "sandmoat.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "sandmoat.labelsWith" (list . "podLabels" .Values.podLabels) | nindent 8 }}
      annotations:
        # A change to either replaces the Pods. A new admin key or API certificate does not, because a server reads those
        # again by itself.
        sandmoat/settings: {{ list (include "sandmoat.config" .) .Values.database | toJson | sha256sum }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10000
        runAsGroup: 10000
        fsGroup: 10000
        seccompProfile: {type: RuntimeDefault}
      {{- with .Values.images.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ . | quote }}
        {{- end }}
      {{- end }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "sandmoat.labels" . | nindent 14 }}
      {{- if or .Values.sidecars .Values.initContainers }}
      initContainers:
        {{- range .Values.initContainers }}
        - {{ include "sandmoat.container" . }}
        {{- end }}
        {{- /* As init containers that keep running, sidecars start before the host and stop after it. */}}
        {{- range .Values.sidecars }}
        - {{ include "sandmoat.container" (merge (dict "restartPolicy" "Always") .) }}
        {{- end }}
      {{- end }}
      containers:
        - name: host
          image: {{ .Values.images.host | quote }}
          imagePullPolicy: {{ .Values.images.pullPolicy }}
          args: [serve]
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {{- include "sandmoat.securityContext" . | nindent 12 }}
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: SANDMOAT_PEER_ADDRESS, value: "$(POD_IP):7801"}
            {{- if not .Values.tls.existingSecret }}
            - {name: SANDMOAT_CA_FILE, value: /run/tls/ca.crt} # For commands run with `kubectl exec`.
            {{- end }}
            {{- with .Values.env }}{{ toYaml . | nindent 12 }}{{ end }}
          envFrom: {{ toJson .Values.envFrom }}
          ports:
            - {name: api, containerPort: 7800}
            - {name: peers, containerPort: 7801}
            - {name: gateway, containerPort: 7810}
            - {name: broker, containerPort: 7811}
            - {name: canary, containerPort: 7812}
          startupProbe:
            httpGet: {path: /healthz, port: api, scheme: HTTPS}
            periodSeconds: 1
            failureThreshold: 3600  # The first server of a release migrates the store before it listens.
          readinessProbe:
            # A draining replica must stay in the Services, since its sandboxes reach the gateway through one.
            httpGet: {path: "/readyz?ignore_drain=true", port: api, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: api, scheme: HTTPS}
            timeoutSeconds: 10
          lifecycle:
            # So that no Service still leads here when it stops listening.
            preStop: {sleep: {seconds: 3}}
          resources: {{ toJson .Values.resources }}
          volumeMounts: # None has a subPath, with which Kubernetes would never update the files.
            - {name: config, mountPath: /etc/sandmoat, readOnly: true}
            - {name: keys, mountPath: /run/keys, readOnly: true}
            - {name: tls, mountPath: /run/tls, readOnly: true}
            - {name: database, mountPath: /run/database, readOnly: true}
            - {name: state, mountPath: /state}
            {{- with .Values.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - {name: config, configMap: {name: {{ .Release.Name }}}}
        - {name: keys, secret: {secretName: {{ include "sandmoat.keysSecret" . }}, defaultMode: 288}}
        - {name: tls, secret: {secretName: {{ include "sandmoat.tlsSecret" . }}, defaultMode: 288}}
        - name: database
          secret:
            secretName: {{ .Values.database.existingSecret | default (printf "%s-database" .Release.Name) }}
            defaultMode: 288 # 0440
        - {name: state, emptyDir: {sizeLimit: {{ .Values.stateSize | quote }}}}
        {{- with .Values.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "sandmoat.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "sandmoat.labels" . | nindent 6 }}
{{- end }}
