{{- $settings := include "muster.settings" . | fromYaml -}}
{{- $own := .Values.coordinator -}}
{{- $names := dict "ca" "ca.crt" "cert" "tls.crt" "key" "tls.key" -}}
apiVersion: v1
kind: Service
metadata:
  name: muster
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "muster.selector" "coordinator" | nindent 4 }}
spec:
  selector:
    {{- include "muster.selector" "coordinator" | nindent 4 }}
  ports:
    - {name: grpc, port: {{ $own.grpcPort }}, targetPort: grpc}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: muster-coordinator
  namespace: {{ .Release.Namespace }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "muster.selector" "coordinator" | nindent 6 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: muster-coordinator
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "muster.selector" "coordinator" | nindent 4 }}
spec:
  replicas: {{ $settings.replicas }}
  selector:
    matchLabels:
      {{- include "muster.selector" "coordinator" | nindent 6 }}
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      labels:
        {{- include "muster.selector" "coordinator" | nindent 8 }}
        {{- include "muster.version" . | nindent 8 }}
        # It tolerates a cordon, so Cluster API's drain would evict it again each time that it came back.
        cluster.x-k8s.io/drain: skip
    spec:
      serviceAccountName: muster-coordinator
      priorityClassName: system-cluster-critical
      hostNetwork: {{ $own.hostNetwork }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      {{- include "muster.pod" . | nindent 6 }}
      {{- include "muster.podSecurity" (dict "values" .Values "hostPaths" $settings.etcdFiles) | nindent 6 }}
      {{- include "muster.placement" . | nindent 6 }}
      # Distinct nodes when there are several. Anti-affinity would strand a replica when there is one.
      # The scheduler heeds this only as it places a Pod, so --spread-replicas moves them when more nodes join.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "muster.selector" "coordinator" | nindent 14 }}
      containers:
        - name: coordinator
          image: {{ .Values.image.prefix }}/muster-coordinator:{{ include "muster.tag" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --mode={{ $settings.mode }}
            - --program={{ $settings.program }}
            - --identity=$(POD_NAME)
            # Every address, because `kubectl port-forward` arrives on loopback.
            - --listen=[::]:{{ $own.grpcPort }}
            - --advertise=https://[$(POD_IP)]:{{ $own.grpcPort }}
            - --http-listen=[$(POD_IP)]:{{ $own.httpPort }}
            - --ca-dir=/var/run/secrets/muster/ca
            - {{ print "--etcd-endpoints=" (join "," .Values.etcd.endpoints | default "https://[$(HOST_IP)]:2379") | quote }}
            {{- range $part, $name := $names }}
            - --etcd-{{ $part }}=/var/run/secrets/muster/etcd/{{ $name }}
            {{- end }}
            {{- range $name, $value := $settings.policy }}
            - --{{ kebabcase $name }}={{ $value }}
            {{- end }}
            {{- if $settings.drainGuard }}
            - --drain-guard
            {{- end }}
            {{- if $settings.snapshots.enabled }}
            - --snapshot-max-age={{ $settings.snapshots.maxAge }}
            - --backup-max-lag={{ $settings.snapshots.maxLag | default "2m" }}
            {{- end }}
            {{- if not $own.hostNetwork }}
            - --spread-replicas
            {{- end }}
            {{- range $own.extraArgs }}
            - {{ . | quote }}
            {{- end }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
          ports:
            - {name: grpc, containerPort: {{ $own.grpcPort }}}
            - {name: http, containerPort: {{ $own.httpPort }}}
          livenessProbe:
            httpGet: {port: http, path: /livez}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {port: http, path: /readyz}
            periodSeconds: 3
            timeoutSeconds: 3
          resources:
            {{- toYaml $own.resources | nindent 12 }}
          {{- include "muster.containerSecurity" (and .Values.readAnyOwner $settings.etcdFiles) | nindent 10 }}
          volumeMounts:
            - {name: ca, mountPath: /var/run/secrets/muster/ca, readOnly: true}
            {{- range $part, $path := $settings.etcdFiles }}
            - {name: etcd-{{ $part }}, mountPath: /var/run/secrets/muster/etcd/{{ get $names $part }}, readOnly: true}
            {{- else }}
            - {name: etcd, mountPath: /var/run/secrets/muster/etcd, readOnly: true}
            {{- end }}
      volumes:
        # Lets a replica restart while the API is down.
        - name: ca
          secret: {secretName: muster-ca, optional: true, defaultMode: 288}
        {{- range $part, $path := $settings.etcdFiles }}
        - name: etcd-{{ $part }}
          hostPath: {path: {{ $path | quote }}, type: File}
        {{- else }}
        - name: etcd
          secret: {secretName: {{ $settings.etcdSecret | quote }}, defaultMode: 288}
        {{- end }}
