{{- define "holdfast.scaleDownEnv" -}}
- name: NAME
  value: {{ include "holdfast.name" . }}
- name: REPLICAS
  value: {{ quote .Values.replicas }}
- name: HOLDFAST_SERVERS
  value: {{ include "holdfast.hosts" . | replace " " ":9876," }}:9876
{{- end }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "holdfast.metadata" (list . "-scale-down") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-upgrade,pre-rollback
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  activeDeadlineSeconds: {{ int .Values.scaleDownSeconds }}
  ttlSecondsAfterFinished: 86400
  template:
    {{- include "holdfast.scriptPod" (list . "scale-down" (include "holdfast.scaleDownEnv" .)) | nindent 4 }}
