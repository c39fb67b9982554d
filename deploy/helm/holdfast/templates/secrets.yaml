{{- $fresh := dict "clusterKey" (dict "key" (randAlphaNum 48)) "admin" (dict "password" (randAlphaNum 32)) }}
{{- if .Values.monitoring.serviceMonitor }}
{{- $_ := set $fresh "monitor" (dict "username" "prometheus" "password" (randAlphaNum 32)) }}
{{- end }}
{{- range $kind, $entries := $fresh }}
{{- if not (get $.Values.secrets $kind) }}
{{- $kept := lookup "v1" "Secret" $.Release.Namespace (include "holdfast.secret" (list $ $kind)) }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "holdfast.metadata" (list $ (print "-" (kebabcase $kind))) | nindent 2 }}
  annotations:
    # The volumes outlive the release, and are of no use without it.
    helm.sh/resource-policy: keep
# A tool that renders the chart without the cluster makes new values each time. This turns that into an error.
immutable: true
data:
  {{- range $key, $value := $entries }}
  {{ $key }}: {{ dig "data" $key (b64enc $value) $kept | quote }}
  {{- end }}
{{- end }}
{{- end }}
