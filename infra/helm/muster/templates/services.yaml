{{- $hosts := dict }}
{{- range $name, $service := include "muster.services" . | fromJson }}
{{- $component := list $ $name }}
{{- if .is.grpc }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .fullname }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "muster.labels" $component | nindent 4 }}
  {{- with .service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- if .is.public }}
  type: {{ .service.type }}
  {{- else }}
  # Callers spread their calls over the addresses in DNS.
  clusterIP: None
  {{- if eq $name "scheduler" }}
  # Callers ask each replica whether it leads, and one can lead while it is not ready.
  publishNotReadyAddresses: true
  {{- end }}
  {{- end }}
  selector: {{- include "muster.selector" $component | nindent 4 }}
  ports:
    {{- $plain := empty .tls.existingSecret }}
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: {{ ternary "kubernetes.io/h2c" "https" $plain }}}
    {{- if or .is.api (and .is.osmo .ingress.host) }}
    - {name: http, port: 8080, targetPort: http, appProtocol: {{ ternary "http" "https" $plain }}}
    {{- end }}
{{- end }}
{{- if and .is.public .ingress.host }}
{{- with get $hosts .ingress.host }}
  {{- fail (printf "%s and %s have the same ingress.host; give each its own, under services" . $name) }}
{{- end }}
{{- $_ := set $hosts .ingress.host $name }}
{{- $ingresses := list (dict "name" .fullname "path" "/" "port" .is.public) }}
{{- if .is.osmo }}
{{- /* A controller speaks one protocol for each Ingress, and WebSockets cannot go as gRPC. */}}
{{- $ingresses = append $ingresses (dict "name" (print .fullname "-osmo") "path" "/api" "port" "http" "osmo" true) }}
{{- end }}
{{- range $ingresses }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ .name }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "muster.labels" $component | nindent 4 }}
  {{- $annotations := mergeOverwrite (include "muster.nginxAnnotations" $service | fromYaml) $service.ingress.annotations }}
  {{- if .osmo }}
  {{- $annotations = mergeOverwrite $annotations (include "muster.osmoAnnotations" $service | fromYaml) $service.ingress.osmoAnnotations }}
  {{- end }}
  annotations: {{- toYaml $annotations | nindent 4 }}
spec:
  {{- with $service.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $service.ingress.tlsSecret }}
  tls:
    - hosts: [{{ quote $service.ingress.host }}]
      secretName: {{ quote . }}
  {{- end }}
  rules:
    - host: {{ quote $service.ingress.host }}
      http:
        paths:
          - path: {{ .path }}
            pathType: Prefix
            backend:
              service:
                name: {{ $service.fullname }}
                port: {name: {{ .port }}}
{{- end }}
{{- end }}
{{- end }}
