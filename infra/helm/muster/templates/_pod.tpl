{{/*
The spec of a Deployment's or a Job's pod, given `root`, `service` and `pod`. Besides its settings, `pod`
holds the `program` to run, and for a Job its `args`.
*/}}
{{- define "muster.pod" -}}
{{- $service := .service -}}
automountServiceAccountToken: false
# Service links would set variables such as MUSTER_API_PORT, which could be taken for settings.
enableServiceLinks: false
securityContext: {{- toYaml $service.podSecurityContext | nindent 2 }}
{{- range $field := list "serviceAccountName" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with get $service $field }}
{{ dict $field . | toYaml }}
{{- end }}
{{- end }}
{{- with $service.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
containers:
  - name: {{ .pod.program }}
    {{- $repository := list (trimSuffix "/" $service.image.registry) .pod.program | compact | join "/" }}
    image: {{ printf "%s:%s" $repository ($service.image.tag | default .root.Chart.AppVersion | toString) | quote }}
    imagePullPolicy: {{ $service.image.pullPolicy }}
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: {drop: [ALL]}
    resources: {{- toYaml $service.resources | nindent 6 }}
    {{- if .pod.args }}
    args: {{ toJson .pod.args }}
    {{- else }}
    ports:
      - {name: metrics, containerPort: 8081}
      {{- if $service.is.grpc }}
      - {name: grpc, containerPort: 50051}
      {{- end }}
      {{- if or $service.is.api $service.is.osmo }}
      - {name: http, containerPort: 8080}
      {{- end }}
    livenessProbe:
      httpGet: {path: /healthz, port: metrics}
      timeoutSeconds: 5
      failureThreshold: 6
    readinessProbe:
      httpGet: {path: /readyz, port: metrics}
      periodSeconds: 5
      timeoutSeconds: 5
    {{- end }}
    terminationMessagePolicy: FallbackToLogsOnError
    env:
      {{- $env := deepCopy .pod.env }}
      {{- range $service.env }}
      {{- $env = omit $env .name }}
      - {{ toJson . }}
      {{- end }}
      {{- range $name, $value := $env }}
      - name: {{ $name }}
        {{- if kindIs "map" $value }}
        valueFrom: {secretKeyRef: {{ toJson $value }}}
        {{- else }}
        value: {{ quote $value }}
        {{- end }}
      {{- end }}
{{- if or .pod.mounts $service.volumes }}
    volumeMounts:
      {{- range $name, $_ := .pod.mounts }}
      - {name: {{ $name }}, mountPath: /etc/muster/{{ $name }}, readOnly: true}
      {{- end }}
      {{- range $service.volumeMounts }}
      - {{ toJson . }}
      {{- end }}
volumes:
  {{- range $name, $mount := .pod.mounts }}
  - name: {{ $name }}
    {{- if $mount.files }}
    configMap: {name: {{ $service.fullname }}-{{ $name }}}
    {{- else }}
    secret:
      secretName: {{ quote $mount.secret }}
      items:
        {{- range $mount.keys }}
        - {key: {{ . }}, path: {{ . }}}
        {{- end }}
    {{- end }}
  {{- end }}
  {{- range $service.volumes }}
  - {{ toJson . }}
  {{- end }}
{{- end }}
{{- end -}}
