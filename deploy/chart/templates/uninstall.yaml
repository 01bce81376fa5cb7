{{- define "muster.hook" -}}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-weight: {{ . | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end -}}
# Takes the finalizers off once the coordinators have gone, so that no later deletion of a Node hangs.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: muster-release
  namespace: {{ .Release.Namespace }}
  {{- include "muster.hook" 0 | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: muster-release
  {{- include "muster.hook" 0 | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [muster], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: muster-release
  {{- include "muster.hook" 0 | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: muster-release}
subjects: [{kind: ServiceAccount, name: muster-release, namespace: {{ .Release.Namespace | quote }}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: muster-release
  namespace: {{ .Release.Namespace }}
  {{- include "muster.hook" 1 | nindent 2 }}
spec:
  activeDeadlineSeconds: 280
  template:
    metadata:
      labels:
        {{- include "muster.selector" "release" | nindent 8 }}
    spec:
      serviceAccountName: muster-release
      restartPolicy: OnFailure
      enableServiceLinks: false
      hostNetwork: {{ .Values.coordinator.hostNetwork }}
      {{- include "muster.pod" . | nindent 6 }}
      {{- include "muster.podSecurity" (dict "values" .Values) | nindent 6 }}
      # Where the coordinator's image is known to be.
      {{- include "muster.placement" . | nindent 6 }}
      containers:
        - name: release
          image: {{ .Values.image.prefix }}/muster-coordinator:{{ include "muster.tag" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/kubectl-muster, release, --namespace={{ .Release.Namespace }}, --timeout=2m]
          resources:
            {{- toYaml .Values.coordinator.resources | nindent 12 }}
          {{- include "muster.containerSecurity" false | nindent 10 }}
