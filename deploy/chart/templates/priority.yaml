# Under load the API serves leader election first, but by default only for kube-system's service accounts.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: muster-leader-election
spec:
  priorityLevelConfiguration: {name: leader-election}
  # Just after Kubernetes' own.
  matchingPrecedence: 250
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: muster-coordinator, namespace: {{ .Release.Namespace | quote }}}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [get, list, watch, create, update]
          namespaces: [{{ .Release.Namespace | quote }}]
