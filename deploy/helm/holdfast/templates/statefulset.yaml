{{- include "holdfast.check" . }}
{{- $name := include "holdfast.name" . }}
{{- $memory := dict "memory" .Values.memory }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "holdfast.metadata" (list . "") | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ $name }}-nodes
  # No pod is ready before the cluster has formed, which takes all of them.
  podManagementPolicy: Parallel
  minReadySeconds: {{ int .Values.minReadySeconds }}
  persistentVolumeClaimRetentionPolicy: { whenDeleted: Retain, whenScaled: Retain }
  selector:
    matchLabels:
      {{- include "holdfast.nodeLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "holdfast.nodeLabels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        # Of all that a pod reads from the ConfigMap, only a change of these calls for a restart.
        checksum/external-addresses: {{ toJson .Values.external.addresses | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "holdfast.pod" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 25 }}
      affinity:
        podAntiAffinity:
          {{- $selector := dict "matchLabels" (include "holdfast.nodeLabels" . | fromYaml) }}
          {{- $sameHost := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" $selector }}
          {{- if eq .Values.spread.hosts "required" }}
          requiredDuringSchedulingIgnoredDuringExecution:
            - {{ toJson $sameHost }}
          {{- else }}
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm: {{ toJson $sameHost }}
          {{- end }}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: {{ eq .Values.spread.zones "required" | ternary "DoNotSchedule" "ScheduleAnyway" }}
          labelSelector: {{ toJson $selector }}
      containers:
        - name: holdfast
          {{- include "holdfast.container" . | nindent 10 }}
          # Settings are flags, so that a pod which an upgrade has yet to reach restarts with those that it had.
          args:
            - serve
            - --config=/etc/holdfast/nodes/$(POD_NAME).toml
            - --join
            - --data-dir=/var/lib/holdfast
            # Both always, since all nodes must have the same listeners, also while `external` is being turned on.
            - --listen=0.0.0.0:9876,0.0.0.0:9875
            - --peer-listen=0.0.0.0:9877
            - --allowed-hosts={{ $name }}.{{ .Release.Namespace }},{{ $name }}.{{ .Release.Namespace }}.svc,{{ include "holdfast.service" . }}
            - --memory={{ div (include "holdfast.memoryMi" .) 2 }}MiB
            - --drain={{ .Values.drainSeconds }}s
            - --admin-secret-file=/etc/holdfast/admin/password
            {{- range .Values.clusterKeys }}
            - --cluster-key-file=/etc/holdfast/cluster-key/{{ . }}
            {{- end }}
            {{- if .Values.tls.secret }}
            - --tls-cert=/etc/holdfast/tls/tls.crt
            - --tls-key=/etc/holdfast/tls/tls.key
            - --require-tls={{ .Values.tls.required }}
            {{- end }}
            {{- range $key, $value := .Values.config }}
            {{- range kindIs "slice" $value | ternary $value (list $value) }}
            {{- /* As JSON, a million is not 1e+06. */}}
            - {{ printf "--%s=%s" (replace "_" "-" $key) (kindIs "string" . | ternary . (toJson .)) | quote }}
            {{- end }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            - name: HOLDFAST_ZONE
              valueFrom:
                fieldRef: { fieldPath: "metadata.labels['{{ .Values.zoneLabel }}']" }
            # The rest is for `kubectl exec POD -- holdfast ...`.
            - name: HOLDFAST_SERVERS
              value: 127.0.0.1:9876
            {{- include "holdfast.adminEnv" . | nindent 12 }}
          ports:
            - { name: client, containerPort: 9876 }
            - { name: external, containerPort: 9875 }
            - { name: peer, containerPort: 9877 }
          # A node answers once its store is open, which after a crash may take a while.
          startupProbe:
            httpGet: { path: /healthz, port: client }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: { path: /healthz, port: client }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: client }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          resources: {{ merge (dict "requests" (deepCopy $memory) "limits" (deepCopy $memory)) (.Values.resources | default dict) | toJson }}
          volumeMounts:
            - { name: data, mountPath: /var/lib/holdfast }
            - { name: nodes, mountPath: /etc/holdfast/nodes }
            - { name: cluster-key, mountPath: /etc/holdfast/cluster-key }
            - { name: admin, mountPath: /etc/holdfast/admin }
            {{- if .Values.tls.secret }}
            - { name: tls, mountPath: /etc/holdfast/tls }
            {{- end }}
      volumes:
        - name: nodes
          configMap: { name: {{ $name }} }
        - name: cluster-key
          secret: { secretName: {{ include "holdfast.secret" (list . "clusterKey") | quote }} }
        - name: admin
          secret: { secretName: {{ include "holdfast.secret" (list . "admin") | quote }} }
        {{- with .Values.tls.secret }}
        - name: tls
          secret: { secretName: {{ quote . }} }
        {{- end }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.class }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.storage.size }}
