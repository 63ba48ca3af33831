{{/* The start of every name. It leaves room for the longest that follows it. */}}
{{- define "muster.fullname" -}}
{{- ternary .Release.Name (printf "%s-muster" .Release.Name) (contains "muster" .Release.Name) | trunc 40 | trimSuffix "-" -}}
{{- end -}}

{{/*
The enabled services, by name, as JSON. Each is the top-level values with its own laid over them, and
`name`, `fullname` and its line of catalog.yaml as `is`.
*/}}
{{- define "muster.services" -}}
{{- $catalog := .Files.Get "catalog.yaml" | fromYaml -}}
{{- $services := dict -}}
{{- range $name, $own := .Values.services -}}
  {{- if not (hasKey $catalog $name) -}}
    {{- fail (printf "services.%s: there is no such service; the services are %s" $name (keys $catalog | sortAlpha | join ", ")) -}}
  {{- end -}}
  {{- if $own.enabled -}}
    {{- $service := mergeOverwrite (omit $.Values "services" | deepCopy) (deepCopy $own) -}}
    {{- $_ := set $service "name" $name -}}
    {{- $_ := set $service "fullname" (printf "%s-%s" (include "muster.fullname" $) $name) -}}
    {{- $_ := set $service "is" (get $catalog $name) -}}
    {{- $_ := set $services $name $service -}}
  {{- end -}}
{{- end -}}
{{- toJson $services -}}
{{- end -}}

{{/* These two take the root and a component's name. */}}
{{- define "muster.selector" -}}
app.kubernetes.io/name: muster
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "muster.labels" -}}
{{ include "muster.selector" . }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
helm.sh/chart: {{ (first .).Chart.Name }}-{{ (first .).Chart.Version | replace "+" "_" }}
{{- end -}}

{{/* What ingress-nginx needs for a service's streams and watches. Other controllers ignore these. */}}
{{- define "muster.nginxAnnotations" -}}
nginx.ingress.kubernetes.io/backend-protocol: {{ upper .is.public }}{{ if .tls.existingSecret }}S{{ end }}
{{- /* These limit a silence, not the whole stream. */}}
nginx.ingress.kubernetes.io/proxy-read-timeout: "86400"
nginx.ingress.kubernetes.io/proxy-send-timeout: "86400"
{{- if .is.api }}
nginx.ingress.kubernetes.io/proxy-buffering: "off"
{{- else }}
{{- /* nginx counts all of a stream's messages as one body. The gateway limits each message itself. */}}
nginx.ingress.kubernetes.io/proxy-body-size: "0"
{{- end }}
{{- end -}}

{{/* What differs on the gateway's second Ingress, which is for OSMO's clients. */}}
{{- define "muster.osmoAnnotations" -}}
nginx.ingress.kubernetes.io/backend-protocol: HTTP{{ if .tls.existingSecret }}S{{ end }}
{{- /* OSMO 6.0 puts its token in a URL. */}}
nginx.ingress.kubernetes.io/enable-access-log: "false"
{{- end -}}
