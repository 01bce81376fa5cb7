# Rendered from the chart by `make manifests`. Do not edit.
apiVersion: v1
kind: Namespace
metadata:
  name: muster-system
  labels:
    # Host paths and the host's network are allowed only at this level.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: muster-coordinator
  namespace: muster-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: muster
      app.kubernetes.io/component: coordinator
---
# It has no permissions. Its token only proves which node it is on.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: muster-agent
  namespace: muster-system
automountServiceAccountToken: false
---
# It has no permissions. Whoever can get its token can enrol as it.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: muster-operator
  namespace: muster-system
automountServiceAccountToken: false
---
# It has no permissions. Whoever can get its token can enrol as it.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: muster-viewer
  namespace: muster-system
automountServiceAccountToken: false
---
# It has no permissions. Whoever can get its token can enrol as it.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: muster-backup
  namespace: muster-system
automountServiceAccountToken: false
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: muster-coordinator
  namespace: muster-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: muster-coordinator
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: muster-coordinator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: muster-coordinator}
subjects: [{kind: ServiceAccount, name: muster-coordinator, namespace: "muster-system"}]
---
# What `kubectl muster` needs. Bind people to it.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: muster-operator
  namespace: muster-system
rules:
  - {apiGroups: [""], resources: [serviceaccounts/token], resourceNames: [muster-operator], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [muster-ca], verbs: [get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [muster], verbs: [get]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
---
# What `kubectl muster` needs. Bind people to it.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: muster-viewer
  namespace: muster-system
rules:
  - {apiGroups: [""], resources: [serviceaccounts/token], resourceNames: [muster-viewer], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [muster-ca], verbs: [get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [muster], verbs: [get]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
---
# What `kubectl muster` needs. Bind people to it.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: muster-backup
  namespace: muster-system
rules:
  - {apiGroups: [""], resources: [serviceaccounts/token], resourceNames: [muster-backup], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [muster-ca], verbs: [get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [muster], verbs: [get]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: muster-coordinator
  namespace: muster-system
# RBAC cannot limit `create` by name.
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [muster], verbs: [get, list, watch, update]}
  - {apiGroups: [""], resources: [secrets, configmaps], verbs: [create]}
  - {apiGroups: [""], resources: [secrets, configmaps], resourceNames: [muster-ca], verbs: [get, list, watch, update]}
  # For --spread-replicas.
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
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
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: muster-coordinator
  namespace: muster-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: muster-coordinator}
subjects: [{kind: ServiceAccount, name: muster-coordinator, namespace: "muster-system"}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: muster-coordinator-default
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: muster-coordinator-default}
subjects: [{kind: ServiceAccount, name: muster-coordinator, namespace: "muster-system"}]
---
apiVersion: v1
kind: Service
metadata:
  name: muster
  namespace: muster-system
  labels:
    app.kubernetes.io/name: muster
    app.kubernetes.io/component: coordinator
spec:
  selector:
    app.kubernetes.io/name: muster
    app.kubernetes.io/component: coordinator
  ports:
    - {name: grpc, port: 9443, targetPort: grpc}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: muster-agent
  namespace: muster-system
  labels:
    app.kubernetes.io/name: muster
    app.kubernetes.io/component: agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: muster
      app.kubernetes.io/component: agent
  updateStrategy:
    # Nothing waits on an agent, and a dead node must not stall the rollout.
    rollingUpdate: {maxUnavailable: 50%}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: muster
        app.kubernetes.io/component: agent
        app.kubernetes.io/version: "0.1.0"
    spec:
      serviceAccountName: muster-agent
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      # To see the node's own addresses and routes.
      hostNetwork: true
      # MUSTER_SERVICE_HOST comes from these.
      enableServiceLinks: true
      # The node's resolver: muster must work when cluster DNS does not.
      dnsPolicy: Default
      securityContext:
        seccompProfile: {type: RuntimeDefault}
        runAsUser: 0
        runAsGroup: 0
      nodeSelector: {kubernetes.io/os: linux}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
              - matchExpressions: [{key: node-role.kubernetes.io/master, operator: Exists}]
              - matchExpressions: [{key: node-role.kubernetes.io/etcd, operator: Exists}]
      tolerations: [{operator: Exists}]
      containers:
        - name: agent
          image: localhost/muster-agent:0.1.0
          imagePullPolicy: IfNotPresent
          args:
            - --coordinator=https://[$(MUSTER_SERVICE_HOST)]:9443
            - --tls-ca=/var/run/secrets/muster/ca.crt
            - --http-listen=127.0.0.1:9441
            - --host-root=/host
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: 9441, path: /livez}
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: 9441, path: /readyz}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            limits:
              memory: 64Mi
            requests:
              cpu: 5m
              memory: 16Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: identity, mountPath: /var/run/secrets/muster, readOnly: true}
            - {name: host-0, mountPath: "/host/etc/etcd.env", readOnly: true}
            - {name: host-1, mountPath: "/host/etc/kubernetes/manifests", readOnly: true}
      volumes:
        - name: identity
          projected:
            sources:
              - serviceAccountToken: {path: token, audience: muster, expirationSeconds: 600}
              # The first coordinator to start makes it.
              - configMap: {name: muster-ca}
        - name: host-0
          hostPath: {path: "/etc/etcd.env", type: FileOrCreate}
        - name: host-1
          hostPath: {path: "/etc/kubernetes/manifests", type: DirectoryOrCreate}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: muster-coordinator
  namespace: muster-system
  labels:
    app.kubernetes.io/name: muster
    app.kubernetes.io/component: coordinator
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: muster
      app.kubernetes.io/component: coordinator
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: muster
        app.kubernetes.io/component: coordinator
        app.kubernetes.io/version: "0.1.0"
        # It tolerates a cordon, so Cluster API's drain would evict it again each time that it came back.
        cluster.x-k8s.io/drain: skip
    spec:
      serviceAccountName: muster-coordinator
      priorityClassName: system-cluster-critical
      hostNetwork: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      # The node's resolver: muster must work when cluster DNS does not.
      dnsPolicy: Default
      securityContext:
        seccompProfile: {type: RuntimeDefault}
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
              - matchExpressions: [{key: node-role.kubernetes.io/master, operator: Exists}]
              - matchExpressions: [{key: node-role.kubernetes.io/etcd, operator: Exists}]
      # Not `operator: Exists` alone, which would keep a Pod on a dead node for ever.
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        - {key: node-role.kubernetes.io/master, operator: Exists}
        - {key: node-role.kubernetes.io/etcd, operator: Exists}
        - {key: CriticalAddonsOnly, operator: Exists}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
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
              app.kubernetes.io/name: muster
              app.kubernetes.io/component: coordinator
      containers:
        - name: coordinator
          image: localhost/muster-coordinator:0.1.0
          imagePullPolicy: IfNotPresent
          args:
            - --mode=enforce
            - --program=k3s
            - --identity=$(POD_NAME)
            # Every address, because `kubectl port-forward` arrives on loopback.
            - --listen=[::]:9443
            - --advertise=https://[$(POD_IP)]:9443
            - --http-listen=[$(POD_IP)]:9442
            - --ca-dir=/var/run/secrets/muster/ca
            - "--etcd-endpoints=https://[$(HOST_IP)]:2379"
            - --etcd-ca=/var/run/secrets/muster/etcd/ca.crt
            - --etcd-cert=/var/run/secrets/muster/etcd/tls.crt
            - --etcd-key=/var/run/secrets/muster/etcd/tls.key
            - --dead-member-delay=5m
            - --defragment=false
            - --defragment-min-size=100MiB
            - --hold-live-members=true
            - --learner-delay=5m
            - --live-member-delay=2s
            - --manage-learners=false
            - --master-label=true
            - --min-voters=1
            - --remove-annotation=false
            - --spread-replicas
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
          ports:
            - {name: grpc, containerPort: 9443}
            - {name: http, containerPort: 9442}
          livenessProbe:
            httpGet: {port: http, path: /livez}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {port: http, path: /readyz}
            periodSeconds: 3
            timeoutSeconds: 3
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 20m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: ca, mountPath: /var/run/secrets/muster/ca, readOnly: true}
            - {name: etcd, mountPath: /var/run/secrets/muster/etcd, readOnly: true}
      volumes:
        # Lets a replica restart while the API is down.
        - name: ca
          secret: {secretName: muster-ca, optional: true, defaultMode: 288}
        - name: etcd
          secret: {secretName: "muster-etcd", defaultMode: 288}
---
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
          serviceAccount: {name: muster-coordinator, namespace: "muster-system"}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [get, list, watch, create, update]
          namespaces: ["muster-system"]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: muster-warn
spec:
  failurePolicy: Ignore
  matchConstraints:
    # These are the API's defaults. Argo CD would take them for a difference if the API had to add them.
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [nodes], scope: "*"}
  matchConditions:
    - name: has-a-member
      expression: >-
        'etcd-muster.dev/member' in oldObject.metadata.?finalizers.orValue([]) ||
        'etcd.k3s.cattle.io/node-name' in oldObject.metadata.?annotations.orValue({})
    - name: does-not-keep-it
      expression: >-
        [oldObject.metadata.?annotations[?'etcd-muster.dev/keep-member'].orValue('no'),
        oldObject.metadata.?labels[?'etcd-muster.dev/keep-member'].orValue('no')].all(
        value, value.trim().lowerAscii() in ['false', 'no', 'off', '0'])
  validations:
    # The API begins even a warning with "Validation failed", so a deletion by the runbook must pass.
    - expression: >-
        has(oldObject.metadata.deletionTimestamp) ||
        !oldObject.?status.?conditions.orValue([]).exists(c, c.type == 'Ready' && c.status == 'True')
      reason: Forbidden
      messageExpression: >-
        'This is only a warning. Node ' + oldObject.metadata.name + ' is Ready and has an etcd member, and this asks ' +
        'for its removal. To follow that: kubectl muster status'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: muster-warn
spec:
  policyName: muster-warn
  validationActions: [Warn]
