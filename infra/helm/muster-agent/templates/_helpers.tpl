{{- define "agent.fullname" -}}
{{- ternary .Release.Name (printf "%s-muster-agent" .Release.Name) (contains "muster-agent" .Release.Name) | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "agent.backend" -}}
{{- required "backend is required: this cluster's name in Muster" (toString .Values.backend) -}}
{{- end -}}

{{/* The agent's own rule: a name that Kubernetes would refuse is made valid, and given a hash. */}}
{{- define "agent.lease" -}}
{{- $backend := include "agent.backend" . -}}
{{- $name := print "muster-agent-" $backend -}}
{{- if and (le (len $name) 253) (regexMatch `^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$` $name) -}}
  {{- $name -}}
{{- else -}}
  {{- regexReplaceAll "[^a-z0-9]+" (lower $name) "-" | trunc 200 | trimSuffix "-" }}-{{ sha256sum $backend | trunc 8 -}}
{{- end -}}
{{- end -}}

{{- define "agent.selector" -}}
app.kubernetes.io/name: muster-agent
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end -}}

{{- define "agent.labels" -}}
{{ include "agent.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version | replace "+" "_" }}
{{- end -}}

{{- define "agent.metadata" -}}
name: {{ include "agent.fullname" . }}
namespace: {{ quote .Release.Namespace }}
labels: {{- include "agent.labels" . | nindent 2 }}
{{- end -}}
