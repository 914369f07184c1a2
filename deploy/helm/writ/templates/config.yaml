apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "writ.name" . }}
  labels:
    {{- include "writ.labels" . | nindent 4 }}
data:
  writ.yaml: |
    {{- include "writ.config" . | nindent 4 }}
  {{- range $name, $text := .Values.files }}
  {{ quote $name }}: {{ toJson $text }}
  {{- end }}
