{{/* `persistence` with its defaults, which `helm upgrade --reuse-values` leaves out for a release that never had it. */}}
{{- define "driftwake.persistence" -}}
{{- $defaults := dict "size" "10Gi" "whenDeleted" "Retain" "whenScaled" "Retain" -}}
{{- mergeOverwrite $defaults (.Values.persistence | default dict) | toJson -}}
{{- end }}

{{/*
The StatefulSet's name. Kubernetes lets no claim template be added or removed, so the one with volumes has a name of its
own, and Helm replaces one by the other. Their pods overlap for a moment, with different names and so instance ids.
*/}}
{{- define "driftwake.statefulSetName" -}}
{{- $name := include "driftwake.fullname" . -}}
{{- if (.Values.persistence).enabled -}}
  {{- if gt (len $name) 47 -}}
    {{- $name = print (trunc 38 $name) "-" (sha256sum $name | trunc 8) -}}
  {{- end -}}
  {{- $name = print $name "-disk" -}}
{{- end -}}
{{- $name -}}
{{- end }}

{{/* Fails on a state_dir that the worker could not write to, or that conflicts with `persistence`. */}}
{{- define "driftwake.checkStateDir" -}}
{{- $dir := .Values.settings.state_dir -}}
{{- $given := $dir -}}
{{- range .Values.extraEnv -}}
  {{- if eq .name "DRIFTWAKE_STATE_DIR" -}}
    {{- $dir = .value -}}
    {{- $given = true -}}
  {{- end -}}
{{- end -}}
{{- if (.Values.persistence).enabled -}}
  {{- if $given -}}
    {{- fail "state_dir is set by the chart when persistence.enabled is true: take it out of settings and extraEnv" -}}
  {{- end -}}
  {{- range .Values.extraVolumes -}}
    {{- if eq .name "state" -}}
      {{- fail "persistence.enabled adds a volume named state: give the one in extraVolumes another name" -}}
    {{- end -}}
  {{- end -}}
{{- else if and $dir (.Values.securityContext).readOnlyRootFilesystem -}}
  {{- /* The image's working directory is /tmp. */ -}}
  {{- $path := print (ternary $dir (print "/tmp/" $dir) (isAbs $dir) | clean) "/" -}}
  {{- $writable := hasPrefix "/tmp/" $path -}}
  {{- range .Values.extraVolumeMounts -}}
    {{- if hasPrefix (print (clean .mountPath) "/") $path -}}
      {{- $writable = or $writable (not .readOnly) -}}
    {{- end -}}
  {{- end -}}
  {{- if not $writable -}}
    {{- fail (printf "state_dir %s is on no writable volume: set persistence.enabled=true in its place, or mount one there with extraVolumes and extraVolumeMounts" $dir) -}}
  {{- end -}}
{{- end -}}
{{- end }}
