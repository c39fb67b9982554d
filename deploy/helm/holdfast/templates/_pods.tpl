{{/* What the nodes' pods and the Jobs' have in common. */}}
{{- define "holdfast.pod" -}}
automountServiceAccountToken: false
# A Service's variables would begin with HOLDFAST_, as settings do.
enableServiceLinks: false
securityContext: {{ toJson .Values.podSecurityContext }}
{{- with .Values.imagePullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $key, $value := pick .Values "nodeSelector" "tolerations" "priorityClassName" }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{- define "holdfast.container" -}}
image: {{ quote .Values.image }}
imagePullPolicy: {{ .Values.imagePullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{/* The variables that let the command line act as the administrator. */}}
{{- define "holdfast.adminEnv" -}}
- name: HOLDFAST_ACCESS_KEY
  value: admin
- name: HOLDFAST_SECRET
  valueFrom:
    secretKeyRef:
      name: {{ include "holdfast.secret" (list . "admin") | quote }}
      key: password
      # A hook may run before the Secret is there.
      optional: true
{{- if .Values.tls.secret }}
- name: HOLDFAST_TLS_CA
  value: /etc/holdfast/tls/{{ .Values.tls.authority }}
- name: HOLDFAST_TLS_SERVER_NAME
  value: {{ include "holdfast.tlsName" . | quote }}
{{- end }}
{{- end }}

{{/* A Job's pod, which runs a script of files/ as the administrator, given (list $ "script" ENV). */}}
{{- define "holdfast.scriptPod" -}}
{{- $script := index . 1 }}
{{- $env := index . 2 }}
{{- with first . -}}
metadata:
  labels:
    {{- include "holdfast.labels" . | nindent 4 }}
    app.kubernetes.io/component: {{ $script }}
spec:
  {{- include "holdfast.pod" . | nindent 2 }}
  restartPolicy: Never
  containers:
    - name: {{ $script }}
      {{- include "holdfast.container" . | nindent 6 }}
      command:
        - bash
        - -c
        - |
          {{- .Files.Get (print "files/" $script) | trim | nindent 10 }}
      env:
        {{- include "holdfast.adminEnv" . | nindent 8 }}
        {{- $env | nindent 8 }}
      resources:
        requests: { cpu: 10m, memory: 32Mi }
        limits: { memory: 128Mi }
      volumeMounts:
        - { name: nodes, mountPath: /etc/holdfast/nodes }
        {{- if .Values.tls.secret }}
        - { name: tls, mountPath: /etc/holdfast/tls }
        {{- end }}
  volumes:
    - name: nodes
      configMap: { name: {{ include "holdfast.name" . }}, optional: true }
    {{- if .Values.tls.secret }}
    - name: tls
      secret:
        secretName: {{ quote .Values.tls.secret }}
        optional: true
        items:
          - { key: {{ quote .Values.tls.authority }}, path: {{ quote .Values.tls.authority }} }
    {{- end }}
{{- end }}
{{- end }}

{{- define "holdfast.memoryMi" -}}
{{ mul (regexFind "[0-9]+" .Values.memory) (hasSuffix "Gi" .Values.memory | ternary 1024 1) }}
{{- end }}
