{{/*
Each part of a pod's settings adds to the dict `pod`: variables to `env`, as text or as a Secret's key,
and to `mounts` the keys of Secrets that appear in /etc/muster/NAME. A mount may instead have `files`, for which
the chart makes a ConfigMap. Parts take `root`, `service` and `pod`.
*/}}

{{- define "muster.settings.postgres" -}}
{{- $postgres := .service.postgres -}}
{{- $_ := set .pod.env "MUSTER_POSTGRES_URL" (required "postgres.url is required" $postgres.url) -}}
{{- $passwords := required "postgres.passwordSecret is required: a Secret with each role's password" $postgres.passwordSecret -}}
{{- with .service.is.role -}}
  {{- $_ := set $.pod.env "PGUSER" (print $postgres.rolePrefix .) -}}
  {{- $_ := set $.pod.env "PGPASSWORD" (dict "name" $passwords "key" .) -}}
  {{- include "muster.checkPassword" $ -}}
{{- end -}}
{{- with $postgres.caSecret -}}
  {{- $_ := set $.pod.mounts "postgres-ca" (dict "secret" . "keys" (list "ca.crt")) -}}
  {{- $_ := set $.pod.env "PGSSLROOTCERT" "/etc/muster/postgres-ca/ca.crt" -}}
{{- end -}}
{{- end -}}

{{/*
A release that adds a service needs a new key in the Secret of passwords. Without it the hooks' pods would never
start, and Helm would only time out. `helm template` sees no Secrets, and so checks nothing.
*/}}
{{- define "muster.checkPassword" -}}
{{- $role := .service.is.role -}}
{{- $name := .service.postgres.passwordSecret -}}
{{- $fromSecret := true -}}
{{- range .service.env -}}
  {{- if eq .name "PGPASSWORD" }}{{ $fromSecret = false }}{{ end -}}
{{- end -}}
{{- with and $fromSecret (lookup "v1" "Secret" .root.Release.Namespace $name) -}}
  {{- if not (hasKey (.data | default dict) $role) -}}
    {{- $patch := printf `kubectl -n %s patch secret %s -p '{"stringData": {"%s": "PASSWORD"}}'` $.root.Release.Namespace $name $role -}}
    {{- $setup := printf ", and give the role that password with `muster database setup --%s-password`" $role -}}
    {{- fail (printf "the Secret %s has no key %s, the database password of %s. Add it with `%s`%s" $name $role $.service.name $patch (ternary $setup "" (empty $.root.Values.postgres.setupSecret))) -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{- define "muster.settings.kafka" -}}
{{- $kafka := .service.kafka -}}
{{- $_ := set .pod.env "MUSTER_KAFKA_BROKERS" (required "kafka.brokers is required" (join "," $kafka.brokers)) -}}
{{- if or $kafka.tls $kafka.caSecret $kafka.clientCertSecret -}}
  {{- $_ := set .pod.env "MUSTER_KAFKA_TLS" "true" -}}
{{- end -}}
{{- with $kafka.caSecret -}}
  {{- $_ := set $.pod.mounts "kafka-ca" (dict "secret" . "keys" (list "ca.crt")) -}}
  {{- $_ := set $.pod.env "MUSTER_KAFKA_CA_FILE" "/etc/muster/kafka-ca/ca.crt" -}}
{{- end -}}
{{- with $kafka.clientCertSecret -}}
  {{- $_ := set $.pod.mounts "kafka-client" (dict "secret" . "keys" (list "tls.crt" "tls.key")) -}}
  {{- $_ := set $.pod.env "MUSTER_KAFKA_CERT_FILE" "/etc/muster/kafka-client/tls.crt" -}}
  {{- $_ := set $.pod.env "MUSTER_KAFKA_KEY_FILE" "/etc/muster/kafka-client/tls.key" -}}
{{- end -}}
{{- if ne $kafka.sasl "none" -}}
  {{- $_ := set .pod.env "MUSTER_KAFKA_SASL" $kafka.sasl -}}
  {{- if or $kafka.saslSecret (not (has $kafka.sasl (list "oauthbearer" "aws-msk-iam"))) -}}
    {{- $secret := required "kafka.saslSecret is required with kafka.sasl" $kafka.saslSecret -}}
    {{- $_ := set .pod.env "MUSTER_KAFKA_USERNAME" (dict "name" $secret "key" "username") -}}
    {{- $_ := set .pod.env "MUSTER_KAFKA_PASSWORD" (dict "name" $secret "key" "password") -}}
  {{- end -}}
{{- else if $kafka.saslSecret -}}
  {{- fail "kafka.saslSecret is set, so kafka.sasl must name a mechanism" -}}
{{- end -}}
{{- end -}}

{{- define "muster.settings.auth" -}}
{{- $auth := .root.Values.auth -}}
{{- if $auth.existingSecret -}}
  {{- $keys := list "service-token" -}}
  {{- $_ := set .pod.env "MUSTER_SERVICE_TOKEN_FILE" "/etc/muster/auth/service-token" -}}
  {{- if .service.is.api -}}
    {{- $keys = append $keys "admin-token" -}}
    {{- $_ := set .pod.env "MUSTER_ADMIN_TOKEN_FILE" "/etc/muster/auth/admin-token" -}}
    {{- with $auth.oidcClientSecret -}}
      {{- $_ := set $.pod.mounts "oidc" (dict "secret" . "keys" (list "client-secret")) -}}
      {{- $_ := set $.pod.env "MUSTER_OIDC_CLIENT_SECRET_FILE" "/etc/muster/oidc/client-secret" -}}
    {{- end -}}
  {{- end -}}
  {{- $_ := set .pod.mounts "auth" (dict "secret" $auth.existingSecret "keys" $keys) -}}
{{- else if $auth.allowUnauthenticated -}}
  {{- $_ := set .pod.env "MUSTER_ALLOW_UNAUTHENTICATED" "true" -}}
{{- else -}}
  {{- fail "set auth.existingSecret to a Secret with the keys service-token and admin-token, or set auth.allowUnauthenticated=true to let anyone in" -}}
{{- end -}}
{{- end -}}

{{- define "muster.settings.tls" -}}
{{- with .service.tls.existingSecret -}}
  {{- $_ := set $.pod.mounts "tls" (dict "secret" . "keys" (list "tls.crt" "tls.key")) -}}
  {{- $_ := set $.pod.env "MUSTER_TLS_CERT_FILE" "/etc/muster/tls/tls.crt" -}}
  {{- $_ := set $.pod.env "MUSTER_TLS_KEY_FILE" "/etc/muster/tls/tls.key" -}}
{{- end -}}
{{- with .service.tls.clientCASecret -}}
  {{- $_ := required "tls.clientCASecret needs tls.existingSecret" $.service.tls.existingSecret -}}
  {{- $_ := set $.pod.mounts "client-ca" (dict "secret" . "keys" (list "ca.crt")) -}}
  {{- $_ := set $.pod.env "MUSTER_TLS_CLIENT_CA_FILE" "/etc/muster/client-ca/ca.crt" -}}
{{- end -}}
{{- end -}}

{{/* How a peer is called follows the peer's TLS, not the caller's: the gateway may have a public certificate, or none. */}}
{{- define "muster.settings.peers" -}}
{{- $secrets := list -}}
{{- range $peer := .service.is.calls -}}
  {{- $_ := set $.pod.env (include "muster.variable" (print $peer "-addr")) (printf "%s-%s.%s.svc:50051" (include "muster.fullname" $.root) $peer $.root.Release.Namespace) -}}
  {{- if dig $peer "enabled" false $.root.Values.services -}}
    {{- $secrets = append $secrets (dig $peer "tls" "existingSecret" $.root.Values.tls.existingSecret $.root.Values.services) -}}
  {{- end -}}
{{- end -}}
{{- if compact $secrets -}}
  {{- if has "" $secrets -}}
    {{- fail (printf "%s calls %s, so give tls.existingSecret to all of them or to none" .service.name (join ", " .service.is.calls)) -}}
  {{- end -}}
  {{- $_ := set .pod.mounts "peer-ca" (dict "secret" (first $secrets) "keys" (list "ca.crt")) -}}
  {{- $_ := set .pod.env "MUSTER_PEER_CA_FILE" "/etc/muster/peer-ca/ca.crt" -}}
{{- end -}}
{{- end -}}

{{- define "muster.settings.xids" -}}
{{- $table := "" -}}
{{- range $code, $row := .root.Values.xidTable -}}
  {{- $table = printf "%s%s: %s\n" $table $code (toJson $row) -}}
{{- end -}}
{{- if $table -}}
  {{- $_ := set .pod.mounts "xids" (dict "files" (dict "xid-table.yaml" $table)) -}}
  {{- $_ := set .pod.env "MUSTER_XID_TABLE" "/etc/muster/xids/xid-table.yaml" -}}
{{- end -}}
{{- end -}}

{{/* All that a Deployment's container is given. */}}
{{- define "muster.settings" -}}
{{- $is := .service.is -}}
{{- $_ := set .pod.env "MUSTER_HTTP_ADDR" (ternary ":8080" ":8081" (not (empty $is.api))) -}}
{{- if $is.api -}}
  {{- $_ := set .pod.env "MUSTER_METRICS_ADDR" ":8081" -}}
  {{- with include "muster.gatewayURL" .root -}}
    {{- $_ := set $.pod.env "MUSTER_GATEWAY_URL" . -}}
  {{- end -}}
{{- end -}}
{{- if $is.osmo -}}
  {{- $_ := set .pod.env "MUSTER_OSMO_HTTP_ADDR" ":8080" -}}
{{- end -}}
{{- if $is.links -}}
  {{- $ingress := dig "api" "ingress" dict (include "muster.services" .root | fromJson) -}}
  {{- with $ingress.host -}}
    {{- $_ := set $.pod.env "MUSTER_WEB_URL" (printf "%s://%s" (ternary "http" "https" (empty $ingress.tlsSecret)) .) -}}
  {{- end -}}
{{- end -}}
{{- if $is.grpc -}}
  {{- $_ := set .pod.env "MUSTER_GRPC_ADDR" ":50051" -}}
  {{- include "muster.settings.tls" . -}}
{{- end -}}
{{- if or $is.grpc $is.calls }}{{ include "muster.settings.auth" . }}{{ end -}}
{{- if $is.xids }}{{ include "muster.settings.xids" . }}{{ end -}}
{{- if $is.kafka }}{{ include "muster.settings.kafka" . }}{{ end -}}
{{- if $is.role }}{{ include "muster.settings.postgres" . }}{{ end -}}
{{- if and $is.owner .service.postgres.migrationJobs -}}
  {{- $_ := set .pod.env "MUSTER_MIGRATE" "false" -}}
{{- end -}}
{{- include "muster.settings.peers" . -}}
{{- range $flag, $value := .service.settings -}}
  {{- if kindIs "slice" $value }}{{ $value = join "," $value }}{{ end -}}
  {{- /* toJson, as other ways of printing turn a million into 1e+06. */ -}}
  {{- $_ := set $.pod.env (include "muster.variable" $flag) (ternary $value (toJson $value) (kindIs "string" $value)) -}}
{{- end -}}
{{- end -}}

{{- define "muster.variable" -}}
MUSTER_{{ . | upper | replace "-" "_" }}
{{- end -}}

{{/* Where agents reach the gateway, as far as the chart can tell. */}}
{{- define "muster.gatewayURL" -}}
{{- with (include "muster.services" . | fromJson).gateway -}}
  {{- if .ingress.host -}}
    {{- printf (ternary "http://%s:80" "https://%s:443" (empty .ingress.tlsSecret)) .ingress.host -}}
  {{- else -}}
    {{- printf "%s://%s.%s.svc:50051" (ternary "http" "https" (empty .tls.existingSecret)) .fullname $.Release.Namespace -}}
  {{- end -}}
{{- end -}}
{{- end -}}
