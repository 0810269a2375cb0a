# Every value of the chart, set.
image: { repository: registry.example.com/ml/driftwake, tag: "1.2", pullPolicy: Always, pullSecrets: [{ name: pull }] }
replicas: 3
name: orders
kafka:
  bootstrapServers: kafka-0.example.com:9093,kafka-1.example.com:9093
  tls: { enabled: true, caSecret: authority, caKey: ca.pem, clientSecret: client, certKey: client.pem, keyKey: client.key }
  sasl: { mechanism: SCRAM-SHA-512, username: worker, passwordSecret: login, passwordKey: password }
settings:
  learner: diwe
  format: json
  label_timeout: 2h
  early_label_timeout: 3600000
  max_pending: 25000000
  join_sample: 1
  positive_class: "1"
  threshold: 0.5
  stop_on_bad_stream: false
  exclude: ['note "a\b"', "débit.*"]
  kafka_properties: { linger.ms: 5, message.max.bytes: 10000000, check.crcs: true }
persistence:
  enabled: true
  size: 50Gi
  storageClass: fast
  annotations: { example.com/backup: "false" }
  whenDeleted: Delete
  whenScaled: Retain
files:
  order.avsc: |
    {"type": "record", "name": "Order", "fields": []}
extraEnv:
  - name: DRIFTWAKE_TLS_KEY_PASSWORD
    valueFrom: { secretKeyRef: { name: client, key: password } }
extraVolumes: [{ name: data, emptyDir: {} }]
extraVolumeMounts: [{ name: data, mountPath: /data }]
port: 9000
resources: { limits: { memory: 2Gi } }
terminationGracePeriodSeconds: 90
podDisruptionBudget: { enabled: true, maxUnavailable: 34% }
serviceMonitor: { enabled: true, interval: 30s, labels: { release: prometheus } }
alerts:
  enabled: true
  labels: { release: prometheus }
  disabled: [DriftwakeNoLabels]
  runbookUrl: https://wiki.example.com/runbook
serviceAccountName: worker
podSecurityContext: { supplementalGroups: [5] }
securityContext: { privileged: false }
podAnnotations: { example.com/owner: ml }
podLabels: { team: ml }
priorityClassName: streaming
nodeSelector: { kubernetes.io/os: linux }
tolerations: [{ key: streaming, operator: Exists }]
affinity:
  podAntiAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - { weight: 1, podAffinityTerm: { topologyKey: kubernetes.io/hostname } }
topologySpreadConstraints: [{ maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: ScheduleAnyway }]
