{{- define "holdfast.name" -}}
{{ .Release.Name }}{{ if not (contains "holdfast" .Release.Name) }}-holdfast{{ end }}
{{- end }}

{{/* The full name of the Service that clients start from. */}}
{{- define "holdfast.service" -}}
{{ include "holdfast.name" . }}.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{/* The full names of all pods, with spaces between them. */}}
{{- define "holdfast.hosts" -}}
{{- $name := include "holdfast.name" . }}
{{- range $id := until (int .Values.replicas) }}
{{- if $id }} {{ end }}{{ $name }}-{{ $id }}.{{ $name }}-nodes.{{ $.Release.Namespace }}.svc.{{ $.Values.clusterDomain }}
{{- end }}
{{- end }}

{{/* The name of a Secret, given (list $ "admin"). */}}
{{- define "holdfast.secret" -}}
{{- $root := first . -}}
{{ get $root.Values.secrets (last .) | default (printf "%s-%s" (include "holdfast.name" $root) (kebabcase (last .))) }}
{{- end }}

{{- define "holdfast.tlsName" -}}
{{ .Values.tls.serverName | default (include "holdfast.service" .) }}
{{- end }}

{{/* Prometheus's label `job`, by which the alerts and the dashboard tell clusters apart. */}}
{{- define "holdfast.scrapeJob" -}}
{{ .Release.Namespace }}/{{ include "holdfast.name" . }}
{{- end }}

{{/* Without a version, since a change of labels would restart the pods. */}}
{{- define "holdfast.labels" -}}
app.kubernetes.io/name: holdfast
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "holdfast.nodeLabels" -}}
{{ include "holdfast.labels" . }}
app.kubernetes.io/component: node
{{- end }}

{{/* Name, namespace and labels, given (list $ "-suffix"). */}}
{{- define "holdfast.metadata" -}}
{{- $root := first . -}}
name: {{ include "holdfast.name" $root }}{{ last . }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "holdfast.labels" $root | nindent 2 }}
{{- end }}
