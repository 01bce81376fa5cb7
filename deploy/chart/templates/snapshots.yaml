{{- $own := (include "muster.settings" . | fromYaml).snapshots -}}
{{- /* Any --set makes a plain `helm upgrade` forget the other values, and with them where and how snapshots are kept. */ -}}
{{- if and .Release.IsUpgrade (kindIs "invalid" .Values.snapshots.enabled) -}}
{{- with lookup "batch/v1" "CronJob" .Release.Namespace "muster-snapshot" | dig "spec" "jobTemplate" "spec" "template" "spec" dict -}}
{{- $leavesItsPlace := and (not (first .volumes).hostPath) (not (and $own.enabled (or $own.bucket.url $own.claimName))) -}}
{{- $wasEncrypted := (first .containers).args | join " " | contains "--encrypt-to" -}}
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
{{- /* The Job would refuse this, and backups would stop with nobody watching. */ -}}
{{- if and $bucket (not (or $own.encryptTo $own.noEncrypt)) -}}
{{- fail "a snapshot holds every Secret, so snapshots.bucket.url needs an age public key: make one with `age-keygen -o age.key`, keep that file off the cluster, and add --set 'snapshots.encryptTo={age1...}'. To save in the clear all the same, add --set snapshots.noEncrypt=true" -}}
{{- end -}}
{{- $onHost := not (or $bucket $own.claimName) -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: muster-snapshot
  namespace: {{ .Release.Namespace }}
---
# Just enough to enrol as the backup identity.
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
apiVersion: batch/v1
kind: CronJob
metadata:
  name: muster-snapshot
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "muster.selector" "snapshot" | nindent 4 }}
spec:
  schedule: {{ $own.schedule | quote }}
  concurrencyPolicy: Forbid
  successfulJobsHistoryLimit: 1
  jobTemplate:
    spec:
      backoffLimit: 3
      # A Job that never ends would hold every later one back.
      activeDeadlineSeconds: 3600
      template:
        metadata:
          labels:
            {{- include "muster.selector" "snapshot" | nindent 12 }}
        spec:
          serviceAccountName: muster-snapshot
          # So that a failed Pod stays, with its log.
          restartPolicy: Never
          hostNetwork: {{ .Values.coordinator.hostNetwork }}
          {{- if $bucket }}
          {{- include "muster.pullSecrets" . | nindent 10 }}
          # The bucket may be behind a Service.
          dnsPolicy: ClusterFirstWithHostNet
          {{- else }}
          {{- include "muster.pod" . | nindent 10 }}
          {{- end }}
          {{- include "muster.podSecurity" (dict "values" .Values "hostPaths" $onHost) | nindent 10 }}
            {{- if not $onHost }}
            # Otherwise each mount would open the older snapshots to the group.
            fsGroupChangePolicy: OnRootMismatch
            {{- end }}
          {{- include "muster.placement" . | nindent 10 }}
          containers:
            - name: snapshot
              image: {{ .Values.image.prefix }}/muster-coordinator:{{ include "muster.tag" . }}
              imagePullPolicy: {{ .Values.image.pullPolicy }}
              command: [/kubectl-muster]
              args:
                - snapshot
                - save
                - {{ $bucket | default (ternary $own.hostPath "/snapshots" $onHost) | quote }}
                - --keep={{ int $own.keep }}
                - --namespace={{ .Release.Namespace }}
                - --coordinator=https://[$(MUSTER_SERVICE_HOST)]:{{ .Values.coordinator.grpcPort }}
                {{- range $own.encryptTo }}
                - --encrypt-to={{ . }}
                {{- end }}
                {{- if $own.noEncrypt }}
                - --no-encrypt
                {{- end }}
                {{- if $onHost }}
                - --on-node=$(NODE_NAME)
                {{- end }}
              env:
                - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
              {{- with $own.bucket.secretName }}
              envFrom: [{secretRef: {name: {{ . | quote }}}}]
              {{- end }}
              resources:
                {{- toYaml .Values.coordinator.resources | nindent 16 }}
              {{- include "muster.containerSecurity" false | nindent 14 }}
              volumeMounts:
                # A host folder is at its own path, so that status gives the one to type on the host.
                - {name: snapshots, mountPath: {{ ternary $own.hostPath (ternary "/tmp" "/snapshots" (not (empty $bucket))) $onHost | quote }}}
                {{- if $own.bucket.secretName }}
                - {name: bucket, mountPath: /var/run/secrets/muster/bucket, readOnly: true}
                {{- end }}
          volumes:
            - name: snapshots
              {{- if $bucket }}
              emptyDir: {}
              {{- else if $own.claimName }}
              persistentVolumeClaim: {claimName: {{ $own.claimName | quote }}}
              {{- else }}
              hostPath: {path: {{ $own.hostPath | quote }}, type: DirectoryOrCreate}
              {{- end }}
            {{- with $own.bucket.secretName }}
            - name: bucket
              secret: {secretName: {{ . | quote }}, defaultMode: 288}
            {{- end }}
{{- end }}
