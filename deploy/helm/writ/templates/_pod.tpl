{{/* The pod of a role. Takes a list: the root context, and the role. */}}
{{- define "writ.pod" -}}
{{- $root := first . }}
{{- $role := last . }}
{{- $values := get $root.Values $role }}
{{- $name := include "writ.name" $root }}
{{- $isHost := eq $role "host" }}
{{- $isGateway := eq $role "gateway" -}}
metadata:
  labels:
    {{- include "writ.selector" . | nindent 4 }}
  annotations:
    # Writ reads its settings once, so a change must replace the pods.
    checksum/config: {{ list (include "writ.config" $root) $root.Values.files | toJson | sha256sum | quote }}
    {{- with $values.podAnnotations }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  serviceAccountName: {{ $name }}{{ if $isHost }}-host{{ end }}
  automountServiceAccountToken: {{ $isHost }}
  enableServiceLinks: false
  # Makes the pause container PID 1, to reap orphans, and so that SIGTERM also stops a process that is still starting.
  shareProcessNamespace: true
  terminationGracePeriodSeconds: {{ add 20 ($values.drainSeconds | default 0) }}
  securityContext:
    {{- include "writ.podSecurityContext" $root | nindent 4 }}
  imagePullSecrets: {{ toJson $root.Values.imagePullSecrets }}
  nodeSelector: {{ toJson $values.nodeSelector }}
  tolerations: {{ toJson $values.tolerations }}
  affinity: {{ toJson $values.affinity }}
  topologySpreadConstraints:
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels:
          {{- include "writ.selector" . | nindent 10 }}
  containers:
    - name: {{ $role }}
      image: {{ include "writ.image" $root }}
      imagePullPolicy: {{ $root.Values.image.pullPolicy }}
      # Writ must own its home, and a volume's root belongs to root. So the home is a subfolder, with links to the settings.
      command:
        - sh
        - -ec
        - |
          mkdir -p "$WRIT_HOME"
          ln -sf /etc/writ/config/* {{ if $isGateway }}/etc/writ/keys/installation.json {{ end }}"$WRIT_HOME"
          exec writ "$@"
        - writ
      {{- if $isGateway }}
      args: [gateway]
      ports:
        - { name: http, containerPort: 8080 }
      lifecycle:
        # The Service goes on sending requests for a moment after the pod is told to stop.
        preStop: { sleep: { seconds: 5 } }
      {{- else }}
      args: [worker, --role, {{ $role }}, --health-port, "8081"]
      {{- end }}
      env:
        - { name: WRIT_HOME, value: /var/lib/writ/home }
        {{- with $root.Values.env }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      envFrom:
        - secretRef: { name: {{ quote $root.Values.secrets.env }} }
      {{- /* Not /readyz: an outage of a shared service would take every gateway out, and with them its clear errors. */}}
      {{- $probe := ternary "httpGet: { path: /healthz, port: http }" "exec: { command: [curl, -fsS, --noproxy, '*', 'http://127.0.0.1:8081/healthz'] }" $isGateway }}
      # A start may wait for older hosts to drain, and then for a migration.
      startupProbe:
        {{ $probe }}
        periodSeconds: 2
        timeoutSeconds: 5
        failureThreshold: {{ div (add 1800 $root.Values.host.drainSeconds) 2 }}
      livenessProbe:
        {{ $probe }}
        periodSeconds: 15
        timeoutSeconds: 10
        failureThreshold: 4
      {{- if $isGateway }}
      readinessProbe:
        {{ $probe }}
        periodSeconds: 2
        timeoutSeconds: 5
      {{- end }}
      terminationMessagePolicy: FallbackToLogsOnError
      resources: {{ toJson $values.resources }}
      securityContext:
        {{- include "writ.containerSecurityContext" $root | nindent 8 }}
      volumeMounts:
        - { name: home, mountPath: /var/lib/writ }
        - { name: tmp, mountPath: /tmp }
        - { name: config, mountPath: /etc/writ/config, readOnly: true }
        - { name: keys, mountPath: /etc/writ/keys, readOnly: true }
        {{- if $root.Values.secrets.files }}
        - { name: secrets, mountPath: /etc/writ/secrets, readOnly: true }
        {{- end }}
  volumes:
    {{- if not $isHost }}
    - { name: home, emptyDir: { sizeLimit: {{ quote $values.scratchSize }} } }
    {{- end }}
    - { name: tmp, emptyDir: {} }
    - { name: config, configMap: { name: {{ $name }} } }
    # Each role gets only the keys that it needs.
    - name: keys
      secret:
        secretName: {{ quote $root.Values.secrets.keys }}
        defaultMode: 0440
        items:
          - { key: secret-key.json, path: secret-key.json }
          - { key: history-key.json, path: history-key.json }
          {{- if not $isHost }}
          - { key: audit-key.json, path: audit-key.json }
          {{- end }}
          {{- if $isGateway }}
          - { key: installation.json, path: installation.json }
          {{- end }}
    {{- with $root.Values.secrets.files }}
    - { name: secrets, secret: { secretName: {{ quote . }}, defaultMode: 0440 } }
    {{- end }}
{{- end }}
