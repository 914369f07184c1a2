{{- $name := include "writ.name" . }}
{{- range $account := list $name (printf "%s-host" $name) }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account }}
  labels:
    {{- include "writ.labels" $ | nindent 4 }}
  annotations: {{ toJson $.Values.serviceAccount.annotations }}
automountServiceAccountToken: false
{{- end }}
---
# Only hosts use the Kubernetes API, and only in the sandboxes' namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-host
  namespace: {{ include "writ.sandboxNamespace" . | quote }}
  labels:
    {{- include "writ.labels" . | nindent 4 }}
rules:
  - { apiGroups: [""], resources: [pods], verbs: [create, get, list, watch, patch, delete] }
  - { apiGroups: [""], resources: [pods/exec], verbs: [create, get] }
  - { apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create, list] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-host
  namespace: {{ include "writ.sandboxNamespace" . | quote }}
  labels:
    {{- include "writ.labels" . | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-host }
subjects:
  - { kind: ServiceAccount, name: {{ $name }}-host, namespace: {{ quote .Release.Namespace }} }
