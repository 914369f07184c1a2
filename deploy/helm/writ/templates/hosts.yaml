# A host's identity and its record of started processes are in its home, so each host keeps a volume.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "writ.name" . }}-host
  labels:
    {{- include "writ.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.host.replicas }}
  # Nothing connects to a host, so this Service need not exist.
  serviceName: {{ include "writ.name" . }}-host
  # With OrderedReady, an old host that has stopped for a migration would hold up the rollout.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "writ.selector" (list . "host") | nindent 6 }}
  template:
    {{- include "writ.pod" (list . "host") | nindent 4 }}
  volumeClaimTemplates:
    - metadata: { name: home }
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.host.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ quote .Values.host.storage.size }} }
