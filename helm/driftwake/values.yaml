image:
  # Build docker/Dockerfile, push it to your registry and name it here.
  repository: driftwake
  # Empty, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Workers beyond the inputs' partition count are spares. With `topology: shared` that is the larger of the two counts,
# and more workers give more predictions a second but no more learning.
replicas: 1

# The consumer group, and the prefix of the topics. Empty, the release's name.
name: ""

kafka:
  bootstrapServers: kafka:9092
  tls:
    # Encrypt, and trust the system's authorities. Either secret below implies it.
    enabled: false
    # An existing Secret with the authority that signed the brokers' certificates.
    caSecret: ""
    caKey: ca.crt
    # An existing Secret with this client's certificate and key, for mutual TLS.
    clientSecret: ""
    certKey: tls.crt
    keyKey: tls.key
  sasl:
    # PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512.
    # Or OAUTHBEARER, with settings.sasl_oauth_token_url: the name and password are then the client's id and secret.
    # Or AWS_MSK_IAM, with neither: the role is that of serviceAccountName.
    mechanism: ""
    username: ""
    # An existing Secret with the password.
    passwordSecret: ""
    passwordKey: password

# Any other setting of docs/settings.md, such as `label_timeout: 2h`. A change restarts the workers.
# The inputs must be co-partitioned unless `topology: shared` is among them: see docs/shared-topology.md.
# These go into a ConfigMap: give secrets through extraEnv.
settings: {}

# A volume for each pod, as its `state_dir`: the records that wait in the join are then on disk, and not in memory.
# Turning this on or off replaces all pods at once, and they restore from Kafka. See docs/deploy.md.
persistence:
  enabled: false
  # Kubernetes refuses a plain upgrade that changes one of these three. docs/deploy.md gives the steps.
  size: 10Gi
  # Empty, the cluster's default class.
  storageClass: ""
  annotations: {}
  # Retain or Delete the claims: after an uninstall or `enabled: false`, and after `replicas` is lowered.
  whenDeleted: Retain
  whenScaled: Retain

# File name to text, mounted in /etc/driftwake: for `feature_schema: /etc/driftwake/order.avsc`.
files: {}

# For a registry's password, say:
#   - name: DRIFTWAKE_SCHEMA_REGISTRY_PASSWORD
#     valueFrom: {secretKeyRef: {name: registry, key: password}}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

# Of /metrics, /healthz and /readyz.
port: 9464

# A worker's loop uses one core. Without `persistence`, memory grows with the features that wait: see docs/sizing.md.
# With `topology: shared` they all wait on one worker, which may be any, so more replicas do not lower the limit.
resources:
  requests:
    cpu: "1"
    memory: 512Mi
  limits:
    memory: 1Gi

# The last commit has three steps, each of which waits up to 10 s for a slow broker.
terminationGracePeriodSeconds: 60

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# These two need the Prometheus Operator. `labels` are those by which your Prometheus selects them.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}
alerts:
  enabled: false
  labels: {}
  # Names of alerts to leave out, such as DriftwakeNoFeatures for a stream with quiet hours.
  disabled: []
  # Where your copy of docs/runbook.md is served. Each alert links to its entry.
  runbookUrl: docs/runbook.md

# An existing account. The worker never calls Kubernetes, so no token is mounted.
serviceAccountName: ""

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []
