{{- $external := .Values.external }}
{{- range $id, $address := $external.addresses }}
{{- if lt $id (int $.Values.replicas) }}
{{- $host := splitList ":" $address | first }}
{{- $port := splitList ":" $address | last }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "holdfast.metadata" (list $ (printf "-%d-external" $id)) | nindent 2 }}
  {{- with $external.annotations }}
  annotations:
    {{- range $key, $value := . }}
    {{ quote $key }}: {{ $value | replace "{id}" (toString $id) | replace "{host}" $host | quote }}
    {{- end }}
  {{- end }}
spec:
  type: {{ $external.type }}
  # A pod that drains is not ready, and still serves.
  publishNotReadyAddresses: true
  {{- with $external.loadBalancerSourceRanges }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
  selector:
    statefulset.kubernetes.io/pod-name: {{ include "holdfast.name" $ }}-{{ $id }}
  ports:
    - name: external
      port: {{ $port }}
      targetPort: external
      {{- if eq $external.type "NodePort" }}
      nodePort: {{ $port }}
      {{- end }}
{{- end }}
{{- end }}
