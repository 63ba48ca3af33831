{{- define "muster.monitoring.metadata" -}}
name: {{ include "muster.fullname" . }}
namespace: {{ quote .Release.Namespace }}
labels: {{- merge (include "muster.labels" (list . "monitoring") | fromYaml) .Values.monitoring.labels | toYaml | nindent 2 }}
{{- end }}

{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "muster.monitoring.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: muster
      app.kubernetes.io/instance: {{ quote .Release.Name }}
  podMetricsEndpoints:
    - port: metrics
      honorLabels: true
      # The labels that the alerts and the dashboard rely on.
      relabelings:
        - {targetLabel: job, replacement: muster}
        - {targetLabel: component, sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]}
{{- end }}

{{- if .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "muster.monitoring.metadata" . | nindent 2 }}
spec: {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}

{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- $metadata := include "muster.monitoring.metadata" . | fromYaml }}
  {{- $_ := merge $metadata.labels (dict "grafana_dashboard" "1") }}
  {{- set $metadata "name" (print $metadata.name "-dashboard") | toYaml | nindent 2 }}
data:
  muster.json: | {{- .Files.Get "monitoring/dashboard.json" | nindent 4 }}
{{- end }}
