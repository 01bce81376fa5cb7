{{- $settings := include "muster.settings" . | fromYaml -}}
{{- $own := $settings.snapshots -}}
{{- /* Any --set makes a plain `helm upgrade` forget the other values, and with them where and how snapshots are kept. */ -}}
{{- if and .Release.IsUpgrade (kindIs "invalid" .Values.snapshots.enabled) -}}
{{- $onHosts := lookup "apps/v1" "DaemonSet" .Release.Namespace "muster-recorder" | dig "spec" dict -}}
{{- $onVolume := lookup "apps/v1" "Deployment" .Release.Namespace "muster-recorder" | dig "spec" dict -}}
{{- $job := lookup "batch/v1" "CronJob" .Release.Namespace "muster-snapshot" | dig "spec" "jobTemplate" "spec" dict -}}
{{- with coalesce $onHosts $onVolume $job | default dict | dig "template" "spec" dict -}}
{{- $args := (first .containers).args | join " " -}}
{{- $wasElsewhere := or (contains "s3://" $args) (first .volumes).persistentVolumeClaim -}}
{{- $leavesItsPlace := and $wasElsewhere (not (and $own.enabled (or $own.bucket.url $own.claimName))) -}}
{{- $wasEncrypted := contains "--encrypt-to" $args -}}
{{- if or $leavesItsPlace (and $wasEncrypted (not (and $own.enabled (or $own.encryptTo $own.noEncrypt)))) -}}
{{- fail (printf "snapshots are now encrypted, or go to a bucket or a volume, and this upgrade would end that. To keep your values, add --reset-then-reuse-values. If the change is meant, add --set snapshots.enabled=%v" $own.enabled) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- if $own.enabled -}}
{{- $bucket := $own.bucket.url -}}
{{- if and $bucket $own.claimName }}{{ fail "set only one of snapshots.claimName and snapshots.bucket.url" }}{{ end -}}
{{- if and $own.bucket.secretName (not $bucket) }}{{ fail "snapshots.bucket.secretName needs snapshots.bucket.url" }}{{ end -}}
{{- if and $own.encryptTo $own.noEncrypt }}{{ fail "set only one of snapshots.encryptTo and snapshots.noEncrypt" }}{{ end -}}
{{- /* The recorder would refuse this, and backups would stop with nobody watching. */ -}}
{{- if and $bucket (not (or $own.encryptTo $own.noEncrypt)) -}}
{{- fail "a snapshot holds every Secret, so snapshots.bucket.url needs an age public key: make one with `age-keygen -o age.key`, keep that file off the cluster, and add --set 'snapshots.encryptTo={age1...}'. To save in the clear all the same, add --set snapshots.noEncrypt=true" -}}
{{- end -}}
{{- $onHost := not $own.claimName -}}
{{- /* A host folder is mounted at its own path, so that status gives the one to type on the host. */ -}}
{{- $folder := ternary $own.hostPath "/snapshots" $onHost -}}
{{- /* The PKI is mounted only if it can be stored encrypted. */ -}}
{{- $keyFolders := ternary (concat $settings.keyFolders ($own.keyFolders | default list) | uniq) list (not (empty $own.encryptTo)) -}}
{{- /* Only a recorder that follows its own host's member can speak for that member's disk. */ -}}
{{- $etcdData := ternary ($own.etcdDataDir | default $settings.etcdDataDir) "" (and $onHost (empty .Values.etcd.endpoints)) -}}
{{- $isRoot := or $onHost $settings.etcdFiles $keyFolders -}}
{{- $names := dict "ca" "ca.crt" "cert" "tls.crt" "key" "tls.key" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: muster-snapshot
  namespace: {{ .Release.Namespace }}
---
# Just enough to enrol as the backup identity, and report to the coordinator.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: muster-snapshot
  namespace: {{ .Release.Namespace }}
rules:
  - {apiGroups: [""], resources: [serviceaccounts/token], resourceNames: [muster-backup], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [muster-ca], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: muster-snapshot
  namespace: {{ .Release.Namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: muster-snapshot}
subjects: [{kind: ServiceAccount, name: muster-snapshot, namespace: {{ .Release.Namespace | quote }}}]
---
apiVersion: apps/v1
{{- /* A folder takes one recorder, and most volumes can be mounted on only one node. */}}
kind: {{ ternary "DaemonSet" "Deployment" $onHost }}
metadata:
  name: muster-recorder
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "muster.selector" "snapshot" | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "muster.selector" "snapshot" | nindent 6 }}
  {{- if $onHost }}
  updateStrategy:
    # A dead node must not stall the rollout. A recorder that restarts fetches the changes that it has missed.
    rollingUpdate: {maxUnavailable: 50%}
  {{- else }}
  strategy: {type: Recreate}
  {{- end }}
  template:
    metadata:
      labels:
        {{- include "muster.selector" "snapshot" | nindent 8 }}
        {{- include "muster.version" . | nindent 8 }}
        {{- if not $onHost }}
        cluster.x-k8s.io/drain: skip
        {{- end }}
    spec:
      serviceAccountName: muster-snapshot
      priorityClassName: system-cluster-critical
      # etcd listens on the node's loopback, and the backup must not depend on the Pod network.
      hostNetwork: true
      # MUSTER_SERVICE_HOST comes from these.
      enableServiceLinks: true
      {{- if $bucket }}
      {{- include "muster.pullSecrets" . | nindent 6 }}
      # The bucket may be behind a Service.
      dnsPolicy: ClusterFirstWithHostNet
      {{- else }}
      {{- include "muster.pod" . | nindent 6 }}
      {{- end }}
      {{- include "muster.podSecurity" (dict "values" .Values "hostPaths" $isRoot) | nindent 6 }}
        {{- if not $onHost }}
        # Otherwise each mount would open the older snapshots to the group.
        fsGroupChangePolicy: OnRootMismatch
        {{- end }}
      {{- if not $onHost }}
      {{- include "muster.placement" . | nindent 6 }}
      {{- else }}
      {{- with .Values.coordinator.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- else }}
      {{- include "muster.onServers" . | nindent 6 }}
      {{- end }}
      tolerations: [{operator: Exists}]
      {{- end }}
      containers:
        - name: recorder
          image: {{ .Values.image.prefix }}/muster-coordinator:{{ include "muster.tag" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/kubectl-muster]
          args:
            - snapshot
            - record
            - {{ $folder | quote }}
            - {{ print "--schedule=" $own.schedule | quote }}
            - --keep={{ int $own.keep }}
            - --keep-daily={{ int $own.keepDaily }}
            - {{ print "--etcd-endpoints=" (join "," .Values.etcd.endpoints | default "https://[$(HOST_IP)]:2379,https://127.0.0.1:2379") | quote }}
            {{- range $part, $name := $names }}
            - --etcd-{{ $part }}=/var/run/secrets/muster/etcd/{{ $name }}
            {{- end }}
            - --namespace={{ .Release.Namespace }}
            - --coordinator=https://[$(MUSTER_SERVICE_HOST)]:{{ .Values.coordinator.grpcPort }}
            {{- with $bucket }}
            - {{ print "--copy-to=" . | quote }}
            {{- end }}
            {{- range $own.encryptTo }}
            - --encrypt-to={{ . }}
            {{- end }}
            {{- if $own.noEncrypt }}
            - --no-encrypt
            {{- end }}
            {{- if $onHost }}
            - --on-node=$(NODE_NAME)
            {{- end }}
            {{- if $etcdData }}
            - --etcd-data-dir=/etcd-data
            {{- end }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
          {{- with $own.bucket.secretName }}
          envFrom: [{secretRef: {name: {{ . | quote }}}}]
          {{- end }}
          resources:
            {{- toYaml .Values.coordinator.resources | nindent 12 }}
          {{- /* A volume, and the snapshots on it, may belong to another user than root. */}}
          {{- include "muster.containerSecurity" (and $isRoot (or .Values.readAnyOwner (not $onHost))) | nindent 10 }}
          volumeMounts:
            - {name: snapshots, mountPath: {{ $folder | quote }}}
            {{- range $part, $path := $settings.etcdFiles }}
            - {name: etcd-{{ $part }}, mountPath: /var/run/secrets/muster/etcd/{{ get $names $part }}, readOnly: true}
            {{- else }}
            - {name: etcd, mountPath: /var/run/secrets/muster/etcd, readOnly: true}
            {{- end }}
            {{- range $at, $path := $keyFolders }}
            - {name: keys-{{ $at }}, mountPath: {{ $path | quote }}, readOnly: true}
            {{- end }}
            {{- if $etcdData }}
            - {name: etcd-data, mountPath: /etcd-data, readOnly: true}
            {{- end }}
            {{- if $own.bucket.secretName }}
            - {name: bucket, mountPath: /var/run/secrets/muster/bucket, readOnly: true}
            {{- end }}
      volumes:
        - name: snapshots
          {{- if $onHost }}
          hostPath: {path: {{ $own.hostPath | quote }}, type: DirectoryOrCreate}
          {{- else }}
          persistentVolumeClaim: {claimName: {{ $own.claimName | quote }}}
          {{- end }}
        {{- range $part, $path := $settings.etcdFiles }}
        - name: etcd-{{ $part }}
          hostPath: {path: {{ $path | quote }}, type: File}
        {{- else }}
        - name: etcd
          secret: {secretName: {{ $settings.etcdSecret | quote }}, defaultMode: 288}
        {{- end }}
        {{- range $at, $path := $keyFolders }}
        - name: keys-{{ $at }}
          hostPath: {path: {{ $path | quote }}, type: DirectoryOrCreate}
        {{- end }}
        {{- with $etcdData }}
        - name: etcd-data
          hostPath: {path: {{ . | quote }}, type: DirectoryOrCreate}
        {{- end }}
        {{- with $own.bucket.secretName }}
        - name: bucket
          secret: {secretName: {{ . | quote }}, defaultMode: 288}
        {{- end }}
{{- end }}
