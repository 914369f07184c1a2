apiVersion: v1
kind: Pod
metadata:
  name: {{ include "writ.name" . }}-doctor
  labels:
    {{- include "writ.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: test
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  enableServiceLinks: false
  securityContext:
    {{- include "writ.podSecurityContext" . | nindent 4 }}
  imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
  nodeSelector: {{ toJson .Values.gateway.nodeSelector }}
  tolerations: {{ toJson .Values.gateway.tolerations }}
  containers:
    - name: doctor
      image: {{ include "writ.image" . }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      command:
        - sh
        - -ec
        - |
          WRIT_TOKEN=$(node -p 'require("/etc/writ/keys/installation.json").ownerToken') exec writ doctor
      env:
        - { name: WRIT_URL, value: "http://{{ include "writ.name" . }}:{{ .Values.service.port }}" }
      resources: {{ toJson .Values.gateway.resources }}
      securityContext:
        {{- include "writ.containerSecurityContext" . | nindent 8 }}
      volumeMounts:
        - { name: keys, mountPath: /etc/writ/keys, readOnly: true }
  volumes:
    - name: keys
      secret:
        secretName: {{ quote .Values.secrets.keys }}
        defaultMode: 0440
        items:
          - { key: installation.json, path: installation.json }
