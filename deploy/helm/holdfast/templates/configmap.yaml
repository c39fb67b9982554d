{{- $hosts := include "holdfast.hosts" . | splitList " " }}
{{- $peers := list }}
{{- range $id, $host := $hosts }}
{{- $peers = append $peers (printf "%d=%s:9877" $id $host) }}
{{- end }}
# What differs between pods, or with their number. It is kept out of the pod template, so that scaling restarts nobody.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "holdfast.metadata" (list . "") | nindent 2 }}
data:
  {{- range $id, $host := $hosts }}
  {{- $external := print $host ":9875" }}
  {{- if $.Values.external.type }}
  {{- $external = index $.Values.external.addresses $id }}
  {{- end }}
  {{ include "holdfast.name" $ }}-{{ $id }}.toml: |
    id = {{ $id }}
    peers = {{ toJson $peers }}
    advertise = {{ list (print $host ":9876") $external | toJson }}
  {{- end }}
