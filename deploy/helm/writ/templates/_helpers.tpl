{{/* Short enough for the longest suffix, and for the revision label of a StatefulSet's pods. */}}
{{- define "writ.name" -}}
{{- ternary .Release.Name (printf "%s-writ" .Release.Name) (contains "writ" .Release.Name) | trunc 46 | trimSuffix "-" -}}
{{- end }}

{{- define "writ.sandboxNamespace" -}}
{{- $namespace := .Values.sandboxes.namespace | default (printf "%s-sandboxes" (include "writ.name" .)) -}}
{{- if eq $namespace .Release.Namespace -}}
{{- fail "sandboxes.namespace must not be the release's namespace: a host could then read every key from Writ's own pods." -}}
{{- end -}}
{{- $namespace -}}
{{- end }}

{{- define "writ.image" -}}
{{- printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote -}}
{{- end }}

{{- define "writ.labels" -}}
app.kubernetes.io/name: writ
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes a list: the root context, and a role. */}}
{{- define "writ.selector" -}}
app.kubernetes.io/name: writ
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* The user's writ.yaml, with the settings that must match the pods. */}}
{{- define "writ.config" -}}
{{- $reasons := dict
  "gateway.port" "Set service.port."
  "secrets.keyFile" "Put the key in the Secret that secrets.keys names."
  "audit.keyFile" "Put the key in the Secret that secrets.keys names."
  "temporal.keyFile" "Put the key in the Secret that secrets.keys names."
  "host.name" "Each host has the name of its pod."
  "host.drainFor" "Set host.drainSeconds."
  "sandbox.kubernetes.namespace" "Set sandboxes.namespace."
-}}
{{- range $path, $advice := $reasons -}}
  {{- $value := $.Values.config -}}
  {{- range splitList "." $path }}{{ $value = get ($value | default dict) . }}{{ end -}}
  {{- if $value }}{{ fail (printf "config.%s belongs to the chart. %s" $path $advice) }}{{ end -}}
{{- end -}}
{{- $own := dict
  "gateway" (dict "listen" "0.0.0.0" "port" 8080)
  "secrets" (dict "keyFile" "/etc/writ/keys/secret-key.json")
  "audit" (dict "keyFile" "/etc/writ/keys/audit-key.json")
  "temporal" (dict "keyFile" "/etc/writ/keys/history-key.json")
  "host" (dict "drainFor" (printf "%ds" (int .Values.host.drainSeconds)))
  "sandbox" (dict "kubernetes" (dict "namespace" (include "writ.sandboxNamespace" .)))
-}}
{{- mergeOverwrite $own (deepCopy .Values.config) | toYaml -}}
{{- end }}

{{- define "writ.podSecurityContext" -}}
{{- $restricted := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") "fsGroupChangePolicy" "OnRootMismatch" -}}
{{- mergeOverwrite $restricted .Values.podSecurityContext | toYaml -}}
{{- end }}

{{- define "writ.containerSecurityContext" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: { drop: [ALL] }
{{- end }}
