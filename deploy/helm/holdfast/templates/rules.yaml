{{- if .Values.monitoring.rules }}
{{- $alerts := .Files.Get "files/alerts.yml" | fromYaml }}
{{- $job := printf "job=%q" (include "holdfast.scrapeJob" .) }}
{{- /* Each series is narrowed to this release, or two releases would raise each other's alerts. */}}
{{- range required "files/alerts.yml must lead to monitoring/alerts.yml" $alerts.groups }}
{{- range .rules }}
{{- $expr := replace `job="holdfast"` $job .expr }}
{{- $expr = regexReplaceAll `(holdfast_\w+)\{` $expr (printf "${1}{%s," $job) }}
{{- $expr = regexReplaceAll `(holdfast_\w+)([^\w{]|$)` $expr (printf "${1}{%s}${2}" $job) }}
{{- $_ := set . "expr" $expr }}
{{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "holdfast.metadata" (list . "") | nindent 2 }}
    {{- with .Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- toYaml $alerts | nindent 2 }}
{{- end }}
