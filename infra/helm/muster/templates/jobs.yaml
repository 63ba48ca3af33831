{{- /* Takes what muster.pod does, with the `component` and the hook's `weight`. */ -}}
{{- define "muster.job" }}
{{- $component := list .root .component }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "muster.fullname" .root }}-{{ .component }}
  namespace: {{ quote .root.Release.Namespace }}
  labels: {{- include "muster.labels" $component | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: {{ quote .weight }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  template:
    metadata:
      labels: {{- merge (include "muster.labels" $component | fromYaml) .service.podLabels | toYaml | nindent 8 }}
      {{- with .service.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      restartPolicy: Never
      {{- include "muster.pod" . | nindent 6 }}
{{- end }}

{{- $services := include "muster.services" . | fromJson }}

{{- with .Values.postgres.setupSecret }}
{{- $pod := dict "program" "muster" "args" (list "database" "setup") "env" dict "mounts" dict }}
{{- $context := dict "root" $ "service" (set (deepCopy $.Values) "is" dict) "pod" $pod "component" "database-setup" "weight" 0 }}
{{- include "muster.settings.postgres" $context }}
{{- $_ := set $pod.env "PGUSER" (dict "name" . "key" "username") }}
{{- $_ := set $pod.env "PGPASSWORD" (dict "name" . "key" "password") }}
{{- $_ := set $pod.env "MUSTER_ROLE_PREFIX" $.Values.postgres.rolePrefix }}
{{- range $services }}
{{- if .is.role }}
{{- $_ := set $pod.env (include "muster.variable" (print .is.role "-password")) (dict "name" .postgres.passwordSecret "key" .is.role) }}
{{- end }}
{{- end }}
{{- include "muster.job" $context }}
{{- end }}

{{- range $name, $service := $services }}
{{- if and .is.owner .postgres.migrationJobs }}
{{- $pod := dict "program" (print "muster-" $name) "args" (list "migrate") "env" dict "mounts" dict }}
{{- $context := dict "root" $ "service" $service "pod" $pod "component" (print $name "-migrate") "weight" 1 }}
{{- include "muster.settings.postgres" $context }}
{{- include "muster.job" $context }}
{{- end }}
{{- end }}
