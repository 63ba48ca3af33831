# Every feature at once.
backend: us-east
gateway: https://gateway.example.com:443
tokenSecret: muster-agent
caSecret: muster-ca
clientCertSecret: muster-agent-tls
image: {registry: registry.example.com/muster, tag: 1.2.3, pullSecrets: [registry]}
settings: {task-selector: "team in (a, b)", task-namespaces: [a, b], team-label: team}
env: [{name: GOMEMLIMIT, value: 1800MiB}]
extraRules: [{apiGroups: [kubeflow.org], resources: [pytorchjobs], verbs: [get]}]
podLabels: {team: fleet}
podAnnotations: {example.com/note: "yes: no"}
priorityClassName: system-cluster-critical
nodeSelector: {pool: system}
tolerations: [{key: system, operator: Exists}]
