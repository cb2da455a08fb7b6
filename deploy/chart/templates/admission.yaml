{{- $global := include "sandmoat.globalName" . }}
# RBAC cannot say "only namespaces with this prefix". Without this, a host that was broken into could bind its role in
# kube-system, or make a namespace that admits privileged Pods.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $global }}
  labels: {{- include "sandmoat.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [namespaces]}
      - {apiGroups: [rbac.authorization.k8s.io], apiVersions: [v1], operations: [CREATE], resources: [rolebindings]}
  matchConditions:
    - name: by-the-host
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ .Release.Name }}"
  variables:
    - name: space
      expression: 'request.kind.kind == "Namespace" ? dyn(object.metadata) : dyn(namespaceObject.metadata)'
  validations:
    - message: sandmoat may work only in restricted namespaces of its own prefix
      expression: >-
        variables.space.name.startsWith({{ include "sandmoat.prefix" . | quote }}) &&
        "sandmoat/store" in variables.space.labels &&
        "pod-security.kubernetes.io/enforce" in variables.space.labels &&
        variables.space.labels["pod-security.kubernetes.io/enforce"] == "restricted"
    - message: sandmoat may bind only its own account
      expression: >-
        request.kind.kind == "Namespace" ||
        dyn(object).subjects.all(s, s.kind == "ServiceAccount" && s.name == {{ .Release.Name | quote }} &&
                                    s.namespace == {{ .Release.Namespace | quote }})
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $global }}
  labels: {{- include "sandmoat.labels" . | nindent 4 }}
spec:
  policyName: {{ $global }}
  validationActions: [Deny]
