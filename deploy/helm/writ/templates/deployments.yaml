{{- range $role := list "gateway" "control" }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "writ.name" $ }}-{{ $role }}
  labels:
    {{- include "writ.labels" $ | nindent 4 }}
spec:
  replicas: {{ (get $.Values $role).replicas }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels:
      {{- include "writ.selector" (list $ $role) | nindent 6 }}
  template:
    {{- include "writ.pod" (list $ $role) | nindent 4 }}
{{- end }}
