{{- $settings := include "muster.settings" . | fromYaml -}}
# It has no permissions. Its token only proves which node it is on.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: muster-agent
  namespace: {{ .Release.Namespace }}
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: muster-agent
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "muster.selector" "agent" | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "muster.selector" "agent" | nindent 6 }}
  updateStrategy:
    # Nothing waits on an agent, and a dead node must not stall the rollout.
    rollingUpdate: {maxUnavailable: 50%}
  template:
    metadata:
      labels:
        {{- include "muster.selector" "agent" | nindent 8 }}
        {{- include "muster.version" . | nindent 8 }}
    spec:
      serviceAccountName: muster-agent
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      # To see the node's own addresses and routes.
      hostNetwork: true
      # MUSTER_SERVICE_HOST comes from these.
      enableServiceLinks: true
      {{- include "muster.pod" . | nindent 6 }}
      {{- include "muster.podSecurity" (dict "values" .Values "hostPaths" $settings.hostPaths) | nindent 6 }}
      nodeSelector: {kubernetes.io/os: linux}
      {{- if not $settings.everyNode }}
      {{- include "muster.onServers" . | nindent 6 }}
      {{- end }}
      tolerations: [{operator: Exists}]
      containers:
        - name: agent
          image: {{ .Values.image.prefix }}/muster-agent:{{ include "muster.tag" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --coordinator=https://[$(MUSTER_SERVICE_HOST)]:{{ .Values.coordinator.grpcPort }}
            - --tls-ca=/var/run/secrets/muster/ca.crt
            - --http-listen=127.0.0.1:{{ .Values.agent.httpPort }}
            {{- if $settings.hostPaths }}
            - --host-root=/host
            {{- end }}
            {{- range .Values.agent.extraArgs }}
            - {{ . | quote }}
            {{- end }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: {{ .Values.agent.httpPort }}, path: /livez}
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: {{ .Values.agent.httpPort }}, path: /readyz}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.agent.resources | nindent 12 }}
          {{- include "muster.containerSecurity" (and .Values.readAnyOwner $settings.hostPaths) | nindent 10 }}
          volumeMounts:
            - {name: identity, mountPath: /var/run/secrets/muster, readOnly: true}
            {{- range $at, $mount := $settings.hostPaths }}
            - {name: host-{{ $at }}, mountPath: {{ print "/host" $mount.path | quote }}, readOnly: true}
            {{- end }}
      volumes:
        - name: identity
          projected:
            sources:
              - serviceAccountToken: {path: token, audience: muster, expirationSeconds: 600}
              # The first coordinator to start makes it.
              - configMap: {name: muster-ca}
        {{- range $at, $mount := $settings.hostPaths }}
        - name: host-{{ $at }}
          hostPath: {path: {{ $mount.path | quote }}, type: {{ $mount.type }}}
        {{- end }}
