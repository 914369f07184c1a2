{{- if .Values.sandboxes.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ include "writ.sandboxNamespace" . | quote }}
  labels:
    {{- include "writ.labels" . | nindent 4 }}
    # Without this, a host's right to create pods would be a right to create privileged ones.
    pod-security.kubernetes.io/enforce: restricted
{{- end }}
{{- with .Values.sandboxes.quota }}
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ include "writ.name" $ }}
  namespace: {{ include "writ.sandboxNamespace" $ | quote }}
  labels:
    {{- include "writ.labels" $ | nindent 4 }}
spec:
  hard: {{ toJson . }}
{{- end }}
