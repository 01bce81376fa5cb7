{{- if (include "muster.settings" . | fromYaml).drainGuard -}}
# The coordinator sets the minimum and the eviction policy. They are left out here, so that nothing sets them back.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: muster-guard
  namespace: {{ .Release.Namespace }}
spec:
  selector:
    matchLabels: {etcd-muster.dev/guard: "true"}
---
# The coordinator makes one Pod from this for each voter's Node. It owns them, so they go when it does.
apiVersion: v1
kind: PodTemplate
metadata:
  name: muster-guard
  namespace: {{ .Release.Namespace }}
template:
  metadata:
    labels:
      {{- include "muster.selector" "guard" | nindent 6 }}
  spec:
    automountServiceAccountToken: false
    priorityClassName: system-node-critical
    # It opens no port. This way it needs no CNI, and no address.
    hostNetwork: true
    enableServiceLinks: false
    # A drain must not wait for a dead kubelet to confirm that it has gone.
    terminationGracePeriodSeconds: 0
    {{- include "muster.pod" . | nindent 4 }}
    {{- include "muster.podSecurity" (dict "values" .Values) | nindent 4 }}
    # Only a drain may take it away.
    tolerations: [{operator: Exists}]
    containers:
      - name: guard
        image: {{ .Values.image.prefix }}/muster-agent:{{ include "muster.tag" . }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        args: [guard]
        resources:
          requests: {cpu: 1m, memory: 4Mi}
          # The runtime needs some of this to start the container.
          limits: {memory: 32Mi}
        {{- include "muster.containerSecurity" false | nindent 8 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: muster-guard
  namespace: {{ .Release.Namespace }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [podtemplates], resourceNames: [muster-guard], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], resourceNames: [muster-guard], verbs: [list, watch, patch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets/status], resourceNames: [muster-guard], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: muster-guard
  namespace: {{ .Release.Namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: muster-guard}
subjects: [{kind: ServiceAccount, name: muster-coordinator, namespace: {{ .Release.Namespace | quote }}}]
{{- end }}
