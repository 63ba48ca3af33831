# Every feature at once.
image: {registry: registry.example.com/muster, tag: 1.2.3, pullSecrets: [registry]}
auth: {existingSecret: muster-auth, oidcClientSecret: muster-oidc}
kafka:
  brokers: ["kafka-0:9093", "kafka-1:9093"]
  caSecret: kafka-ca
  clientCertSecret: kafka-client
  sasl: scram-sha-512
  saslSecret: kafka-login
postgres:
  url: postgres://postgres:5432/muster?sslmode=verify-full
  passwordSecret: muster-postgres
  caSecret: postgres-ca
  setupSecret: postgres-admin
tls: {existingSecret: muster-tls, clientCASecret: muster-tls}
monitoring: {podMonitor: true, rules: true, dashboard: true, labels: {release: prometheus}}
xidTable:
  119: {kind: warning, meaning: "GSP: no answer", action: Reset the GPU.}
settings: {otlp-endpoint: "http://collector:4317", trace-one-in: 1000000}
env: [{name: GOMEMLIMIT, value: 900MiB}]
volumes: [{name: extra, configMap: {name: extra}}]
volumeMounts: [{name: extra, mountPath: /extra}]
podLabels: {team: fleet}
podAnnotations: {example.com/note: "yes: no"}
serviceAccountName: muster
priorityClassName: system-cluster-critical
nodeSelector: {pool: system}
tolerations: [{key: system, operator: Exists}]
affinity:
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - {weight: 1, preference: {matchExpressions: [{key: gpu, operator: DoesNotExist}]}}

services:
  gateway:
    replicas: 3
    maxUnavailable: 34%
    service: {type: LoadBalancer, annotations: {example.com/internal: "true"}}
    ingress:
      host: gateway.example.com
      className: nginx
      tlsSecret: public-tls
      annotations: {example.com/protocol: GRPCS}
      osmoAnnotations: {example.com/protocol: HTTPS}
    settings: {create-topics: false}
  node-state:
    postgres: {migrationJobs: false}
  usage:
    replicas: null
    maxUnavailable: null
    kafka: {saslSecret: usage-login}
    resources: {limits: {memory: 2Gi}}
  task-failure:
    replicas: 0
  api:
    ingress: {host: muster.example.com}
    settings:
      oidc-issuer: https://login.example.com
      oidc-audience: muster
      oidc-redirect-url: https://muster.example.com/sign-in
      oidc-admin-groups: [fleet, on-call]
