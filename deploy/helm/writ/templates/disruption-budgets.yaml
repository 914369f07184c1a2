{{- range $role := list "gateway" "control" "host" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "writ.name" $ }}-{{ $role }}
  labels:
    {{- include "writ.labels" $ | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "writ.selector" (list $ $role) | nindent 6 }}
{{- end }}
