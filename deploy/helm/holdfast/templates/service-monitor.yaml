{{- define "holdfast.addMonitorEnv" -}}
{{- $secret := include "holdfast.secret" (list . "monitor") | quote -}}
- name: MONITOR
  valueFrom:
    secretKeyRef: { name: {{ $secret }}, key: username }
- name: MONITOR_SECRET
  valueFrom:
    secretKeyRef: { name: {{ $secret }}, key: password }
- name: HOLDFAST_SERVERS
  value: {{ include "holdfast.service" . }}:9876
{{- end }}

{{- if .Values.monitoring.serviceMonitor }}
{{- $secret := include "holdfast.secret" (list . "monitor") | quote }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "holdfast.metadata" (list . "") | nindent 2 }}
    {{- with .Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "holdfast.nodeLabels" . | nindent 6 }}
  endpoints:
    - port: client
      interval: 15s
      basicAuth:
        username: { name: {{ $secret }}, key: username }
        password: { name: {{ $secret }}, key: password }
      {{- if .Values.tls.secret }}
      scheme: https
      tlsConfig:
        serverName: {{ include "holdfast.tlsName" . | quote }}
        ca:
          secret: { name: {{ quote .Values.tls.secret }}, key: {{ quote .Values.tls.authority }} }
      {{- end }}
      relabelings:
        - { action: replace, targetLabel: job, replacement: {{ include "holdfast.scrapeJob" . | quote }} }
        # A pod's address changes at each restart.
        - { action: replace, targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_name] }
---
{{- $pod := include "holdfast.scriptPod" (list . "add-monitor" (include "holdfast.addMonitorEnv" .)) }}
# No hook, so that Helm does not wait for the cluster on its account. A Job cannot change, so its name does.
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "holdfast.metadata" (list . (print "-add-monitor-" (sha256sum $pod | trunc 8))) | nindent 2 }}
spec:
  template:
    {{- $pod | nindent 4 }}
{{- end }}
