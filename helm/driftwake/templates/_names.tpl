{{/* At most 52 characters, since a StatefulSet puts its name and a hash into a label of 63. */}}
{{- define "driftwake.fullname" -}}
{{- $name := .Release.Name | replace "." "-" -}}
{{- if not (and (contains "driftwake" $name) (regexMatch "^[a-z]" $name)) -}}
{{- $name = print "driftwake-" $name -}}
{{- end -}}
{{- if gt (len $name) 52 -}}
{{- $name = print (trunc 43 $name) "-" (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- $name -}}
{{- end }}

{{- define "driftwake.selector" -}}
app.kubernetes.io/name: driftwake
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "driftwake.labels" -}}
{{ include "driftwake.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "driftwake.metadata" -}}
name: {{ include "driftwake.fullname" . }}
{{ include "driftwake.namespaceAndLabels" . }}
{{- end }}

{{- define "driftwake.namespaceAndLabels" -}}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "driftwake.labels" . | nindent 2 }}
{{- end }}
