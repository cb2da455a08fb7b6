{{- $global := include "sandmoat.globalName" . }}
{{- $secrets := .Values.images.pullSecrets }}
{{- range .Values.config.templates }}{{ $secrets = concat $secrets (dig "pull_secrets" list (. | default dict)) }}{{ end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "sandmoat.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
---
# What the host may do in a project's namespace. It binds this role there itself.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $global }}.project
  labels: {{- include "sandmoat.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch, delete{{ if eq .Values.mode "pods" }}, create{{ end }}]}
  - {apiGroups: [""], resources: [pods/resize], verbs: [patch]}
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, create, delete]}
  - {apiGroups: [""], resources: [serviceaccounts], resourceNames: [sandbox], verbs: [create, patch]}
  - {apiGroups: [""], resources: [resourcequotas], resourceNames: [sandmoat], verbs: [create, patch]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], resourceNames: [sandmoat], verbs: [get, create, patch]}
  {{- if $secrets }}
  - {apiGroups: [""], resources: [secrets], resourceNames: {{ uniq $secrets | toJson }}, verbs: [create, patch]}
  {{- end }}
  {{- if eq .Values.mode "agent-sandbox" }}
  - {apiGroups: [agents.x-k8s.io], resources: [sandboxes], verbs: [get, create, delete]}
  - {apiGroups: [extensions.agents.x-k8s.io], resources: [sandboxclaims], verbs: [get, list, create, delete]}
  - apiGroups: [extensions.agents.x-k8s.io]
    resources: [sandboxtemplates, sandboxwarmpools]
    verbs: [list, create, patch, delete]
  {{- end }}
---
# What it may do anywhere. admission.yaml keeps its namespaces and bindings to those of projects.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $global }}
  labels: {{- include "sandmoat.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, create]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [rolebindings], verbs: [create]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [{{ $global }}.project], verbs: [bind]}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $global }}
  labels: {{- include "sandmoat.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $global }}}
subjects: [{kind: ServiceAccount, name: {{ .Release.Name }}, namespace: {{ .Release.Namespace }}}]
---
# In its own namespace, it looks for a policy that would hide the canary, and reads the pull secrets that it copies.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "sandmoat.labels" . | nindent 4 }}
rules:
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list]}
  {{- if $secrets }}
  - {apiGroups: [""], resources: [secrets], resourceNames: {{ uniq $secrets | toJson }}, verbs: [get]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "sandmoat.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name }}}
subjects: [{kind: ServiceAccount, name: {{ .Release.Name }}, namespace: {{ .Release.Namespace }}}]
