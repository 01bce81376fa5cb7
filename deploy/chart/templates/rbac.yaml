{{- $settings := include "muster.settings" . | fromYaml -}}
{{- $writes := ne $settings.mode "observe" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: muster-coordinator
  namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: muster-coordinator
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch{{ if $writes }}, patch{{ end }}]}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: muster-coordinator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: muster-coordinator}
subjects: [{kind: ServiceAccount, name: muster-coordinator, namespace: {{ .Release.Namespace | quote }}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: muster-coordinator
  namespace: {{ .Release.Namespace }}
# RBAC cannot limit `create` by name.
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [muster], verbs: [get, list, watch, update]}
  - {apiGroups: [""], resources: [secrets, configmaps], verbs: [create]}
  - {apiGroups: [""], resources: [secrets, configmaps], resourceNames: [muster-ca], verbs: [get, list, watch, update]}
  {{- if not .Values.coordinator.hostNetwork }}
  # For --spread-replicas.
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  {{- end }}
---
# The Service `kubernetes`, and Events about Nodes, are in the default namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: muster-coordinator-default
  namespace: default
rules:
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  - {apiGroups: [""], resources: [endpoints], resourceNames: [kubernetes], verbs: [list, watch]}
  {{- if $writes }}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  {{- end }}
{{- range $name, $namespace := dict "muster-coordinator" .Release.Namespace "muster-coordinator-default" "default" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ $namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: muster-coordinator, namespace: {{ $.Release.Namespace | quote }}}]
{{- end }}
