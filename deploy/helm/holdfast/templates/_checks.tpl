{{/* What values.schema.json cannot say. */}}
{{- define "holdfast.check" }}
{{- $name := include "holdfast.name" . }}
{{- if not (regexMatch "^[a-z][a-z0-9-]{0,39}$" $name) }}
{{- fail (printf "the release's name makes %q, which must begin with a letter, have no dot, and be at most 40 characters long" $name) }}
{{- end }}

{{- if eq (int .Values.replicas) 2 }}
{{- fail "two pods stop when either does: give 1, or 3 or more" }}
{{- end }}
{{- if lt (include "holdfast.memoryMi" . | int) 256 }}
{{- fail "memory must be at least 256Mi" }}
{{- end }}
{{- if or (dig "requests" "memory" "" .Values.resources) (dig "limits" "memory" "" .Values.resources) }}
{{- fail "set `memory` instead of a memory in `resources`: it sizes the node's budget too" }}
{{- end }}

{{- $instead := dict "advertise" "external.addresses" "memory" "memory" "drain" "drainSeconds" "zone" "zoneLabel" "require-tls" "tls.required"
  "tls-cert" "tls.secret" "tls-key" "tls.secret" "cluster-key-file" "secrets.clusterKey" "admin-secret-file" "secrets.admin" }}
{{- $taken := list "config" "check" "id" "peers" "join" "listen" "peer-listen" "data-dir" "allow-anonymous" "insecure-peers"
  "peer-tls-ca" "peer-tls-cert" "peer-tls-key" }}
{{- range $key, $_ := .Values.config }}
{{- $flag := replace "_" "-" $key }}
{{- if hasKey $instead $flag }}
{{- fail (printf "set `%s` instead of config.%s" (get $instead $flag) $key) }}
{{- else if has $flag $taken }}
{{- fail (printf "config.%s cannot be set: the chart decides it" $key) }}
{{- end }}
{{- end }}

{{- if and .Values.tls.required (not .Values.tls.secret) }}
{{- fail "tls.required needs tls.secret" }}
{{- end }}
{{- if and (not .Values.secrets.clusterKey) (ne (join "," .Values.clusterKeys) "key") }}
{{- fail "clusterKeys needs secrets.clusterKey" }}
{{- end }}
{{- if eq (include "holdfast.secret" (list . "monitor")) (include "holdfast.secret" (list . "admin")) }}
{{- fail "secrets.monitor must not be the administrator's Secret" }}
{{- end }}
{{- if and .Values.monitoring.rules (not .Values.monitoring.serviceMonitor) }}
{{- fail "monitoring.rules needs monitoring.serviceMonitor, whose labels the rules go by" }}
{{- end }}

{{- with .Values.external }}
{{- if and .addresses (not .type) }}
{{- fail "external.addresses needs external.type" }}
{{- end }}
{{- if and .type (lt (len .addresses) (int $.Values.replicas)) }}
{{- fail (printf "external.addresses needs a HOST:PORT for each of the %d pods, and has %d" (int $.Values.replicas) (len .addresses)) }}
{{- end }}
{{- if and .loadBalancerSourceRanges (ne .type "LoadBalancer") }}
{{- fail "external.loadBalancerSourceRanges needs the type LoadBalancer" }}
{{- end }}
{{- $ports := list }}
{{- range .addresses }}
{{- $ports = append $ports (splitList ":" . | last) }}
{{- end }}
{{- if and (eq .type "NodePort") (ne (len $ports) (len (uniq $ports))) }}
{{- fail "each of external.addresses needs a port of its own, since a node port is open on every machine" }}
{{- end }}
{{- end }}
{{- end }}
