apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "driftwake.metadata" . | nindent 2 }}
data:
  {{- merge (dict "settings.toml" (include "driftwake.settings" .)) .Values.files | toYaml | nindent 2 }}
