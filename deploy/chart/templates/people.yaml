{{- range list "muster-operator" "muster-viewer" "muster-backup" }}
---
# It has no permissions. Whoever can get its token can enrol as it.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ . }}
  namespace: {{ $.Release.Namespace }}
automountServiceAccountToken: false
---
# What `kubectl muster` needs. Bind people to it.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ . }}
  namespace: {{ $.Release.Namespace }}
rules:
  - {apiGroups: [""], resources: [serviceaccounts/token], resourceNames: [{{ . }}], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [muster-ca], verbs: [get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [muster], verbs: [get]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
  {{- if and (eq . "muster-operator") (include "muster.settings" $ | fromYaml).drainGuard }}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], resourceNames: [muster-guard], verbs: [patch]}
  {{- end }}
{{- end }}
