apiVersion: v1
kind: Service
metadata:
  {{- include "driftwake.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  # A worker that restores is not ready, and that is when its metrics matter.
  publishNotReadyAddresses: true
  selector:
    {{- include "driftwake.selector" . | nindent 4 }}
  ports:
    - name: http
      port: {{ .Values.port }}
      targetPort: http
