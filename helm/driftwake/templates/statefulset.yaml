{{- $tls := .Values.kafka.tls -}}
{{- $sasl := .Values.kafka.sasl -}}
{{- $secrets := or $tls.caSecret $tls.clientSecret $sasl.passwordSecret -}}
{{- $persistence := include "driftwake.persistence" . | fromJson -}}
{{- $stateDir := "/var/lib/driftwake" -}}
{{- include "driftwake.checkStateDir" . -}}
# State lives in Kafka. A StatefulSet is used for its names: a pod that comes back takes its own place in the group.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "driftwake.statefulSetName" . }}
  {{- include "driftwake.namespaceAndLabels" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ include "driftwake.fullname" . }}
  # In order, the first worker would restore every partition, only to hand most of them on.
  podManagementPolicy: Parallel
  # A worker that fails soon after its restore must stop a rollout.
  minReadySeconds: 10
  selector:
    matchLabels:
      {{- include "driftwake.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "driftwake.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- $checksum := print (include "driftwake.settings" .) (toJson .Values.files) | sha256sum }}
        {{- merge (dict "checksum/settings" $checksum) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $key := list "serviceAccountName" "priorityClassName" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        - name: worker
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [run]
          # Variables and not flags, so that `kubectl exec POD -- driftwake check` has them too.
          env:
            - name: DRIFTWAKE_CONFIG
              value: /etc/driftwake/settings.toml
            - name: DRIFTWAKE_INSTANCE_ID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            {{- if $persistence.enabled }}
            {{- /* Not in the ConfigMap, which the pods without a volume share until they are gone. */}}
            - name: DRIFTWAKE_STATE_DIR
              value: {{ $stateDir }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: http
              containerPort: {{ .Values.port }}
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 3
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          # The worker's last line says why it stopped; this shows it in `kubectl describe pod`.
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            - { name: settings, mountPath: /etc/driftwake, readOnly: true }
            - { name: tmp, mountPath: /tmp }
            {{- if $secrets }}
            - { name: secrets, mountPath: /run/driftwake, readOnly: true }
            {{- end }}
            {{- if $persistence.enabled }}
            - { name: state, mountPath: {{ $stateDir }} }
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: settings
          configMap:
            name: {{ include "driftwake.fullname" . }}
        - name: tmp
          emptyDir: {}
        {{- if $secrets }}
        - name: secrets
          projected:
            defaultMode: 288 # 0440
            sources:
              {{- with $tls.caSecret }}
              - secret:
                  name: {{ quote . }}
                  items:
                    - { key: {{ quote $tls.caKey }}, path: ca.crt }
              {{- end }}
              {{- with $tls.clientSecret }}
              - secret:
                  name: {{ quote . }}
                  items:
                    - { key: {{ quote $tls.certKey }}, path: tls.crt }
                    - { key: {{ quote $tls.keyKey }}, path: tls.key }
              {{- end }}
              {{- with $sasl.passwordSecret }}
              - secret:
                  name: {{ quote . }}
                  items:
                    - { key: {{ quote $sasl.passwordKey }}, path: sasl-password }
              {{- end }}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  {{- if $persistence.enabled }}
  persistentVolumeClaimRetentionPolicy:
    whenDeleted: {{ $persistence.whenDeleted }}
    whenScaled: {{ $persistence.whenScaled }}
  {{- /* Immutable, so no label with a version goes here. Kubernetes gives each claim the selector's labels. */}}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: state
        {{- with $persistence.annotations }}
        annotations:
          {{- toYaml . | nindent 10 }}
        {{- end }}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ quote $persistence.size }}
  {{- end }}
