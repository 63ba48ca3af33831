# Every key but `auth`, `monitoring`, `xidTable` and `services` can be given again under a service, for it alone.
# The chart creates no Secret: each *Secret value names one of yours.

image:
  # Images are REGISTRY/muster-SERVICE:TAG, as `make images` names them.
  registry: ""
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

auth:
  # Keys: service-token, admin-token.
  existingSecret: ""
  # Without existingSecret, lets whoever can reach the services do anything.
  allowUnauthenticated: false
  # Key: client-secret. For the page's sign-in through an OIDC provider. The oidc flags go in services.api.settings.
  oidcClientSecret: ""

kafka:
  brokers: [] # HOST:PORT; required
  tls: false
  caSecret: "" # Key: ca.crt. Implies tls.
  clientCertSecret: "" # Keys: tls.crt, tls.key. Implies tls.
  sasl: none # or plain, scram-sha-256, scram-sha-512, oauthbearer, aws-msk-iam. plain needs tls.
  saslSecret: "" # Keys: username, password; or an OAuth client's id and secret. The kafka-oauth flags go in settings.

postgres:
  # Without user and password, as postgres://HOST:5432/muster?sslmode=verify-full; required.
  url: ""
  rolePrefix: muster_
  # Each role's password; required. Keys: nodestate, usage, taskfailure, devices, scheduler, apps, api.
  passwordSecret: ""
  caSecret: "" # Key: ca.crt.
  # Keys: username, password. If set, a Job runs `muster database setup` before each install and upgrade.
  setupSecret: ""
  # Migrate in Jobs before each install and upgrade. If false, each service migrates as it starts.
  migrationJobs: true

tls:
  # Keys: tls.crt, tls.key, ca.crt. The certificate must name each service's Service.
  existingSecret: ""
  # Key: ca.crt. If set, clients must present a certificate that it has signed.
  clientCASecret: ""

monitoring:
  podMonitor: false # for the Prometheus Operator
  rules: false # a PrometheusRule
  dashboard: false # a ConfigMap for Grafana's sidecar
  labels: {} # added to all three

# Changes to the built-in table of XIDs, and additions. `kind` is fault, transient, warning or application.
#   119: {kind: warning, meaning: the GSP did not answer in time, action: Reset the GPU.}
xidTable: {}

# Any flag, without its dashes, such as `log-level: debug`. Every binary ignores the flags of others.
settings: {}
env: []
volumes: []
volumeMounts: []

replicas: 2 # null leaves the number to an autoscaler
maxUnavailable: 1 # of the disruption budget; null for no budget
resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 1Gi}
podLabels: {}
podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
serviceAccountName: ""
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}

# These two are for the gateway and the API.
service:
  type: ClusterIP
  annotations: {}
ingress:
  host: "" # none if empty
  className: ""
  annotations: {} # laid over those that the chart sets for ingress-nginx
  osmoAnnotations: {} # laid over those, on the gateway's second Ingress, which carries OSMO's WebSockets
  tlsSecret: "" # ingress-nginx passes gRPC, and so reaches the gateway, only over TLS

services:
  gateway: {enabled: true}
  node-state: {enabled: true}
  usage: {enabled: true}
  task-failure: {enabled: true}
  devices: {enabled: true} # Without it GPUs are still counted, but their use and faults are unknown.
  scheduler: # It holds every unfinished job in memory.
    enabled: true
    resources: {limits: {memory: 3Gi}}
  apps: {enabled: true}
  api: {enabled: true}
