{{- if .Values.alerts.enabled }}
{{- /* A ServiceMonitor's job is the name of its Service. */}}
{{- $ours := printf "namespace=%q, job=%q" .Release.Namespace (include "driftwake.fullname" .) }}
{{- $group := first (.Files.Get "files/alerts.yaml" | fromYaml).groups }}
{{- $rules := list }}
{{- $unknown := .Values.alerts.disabled }}
{{- range $group.rules }}
  {{- $unknown = without $unknown .alert }}
  {{- if not (has .alert $.Values.alerts.disabled) }}
    {{- $_ := set . "expr" (replace "job=\"driftwake\"" $ours .expr) }}
    {{- $_ = set .annotations "runbook_url" (printf "%s#%s" $.Values.alerts.runbookUrl (lower .alert)) }}
    {{- $rules = append $rules . }}
  {{- end }}
{{- end }}
{{- with $unknown }}
  {{- fail (printf "alerts.disabled names no such alert: %s" (join ", " .)) }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- merge (include "driftwake.metadata" . | fromYaml) (dict "labels" .Values.alerts.labels) | toYaml | nindent 2 }}
spec:
  groups:
    - name: {{ $group.name }}
      rules:
        {{- toYaml $rules | nindent 8 }}
{{- end }}
