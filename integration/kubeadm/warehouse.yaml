# What the Namespace shop has besides, where there are kubelets.
apiVersion: v1
kind: PersistentVolume
metadata: {name: stock}
spec:
  capacity: {storage: 1Mi}
  accessModes: [ReadWriteOnce]
  persistentVolumeReclaimPolicy: Retain
  hostPath: {path: /var/lib/stock, type: DirectoryOrCreate}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, namespace: shop}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      tolerations: [{key: node-role.kubernetes.io/control-plane}]
      containers: [{name: db, image: localhost/pause:1, volumeMounts: [{name: data, mountPath: /data}]}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: migrate, namespace: shop}
spec:
  template:
    spec:
      restartPolicy: Never
      tolerations: [{key: node-role.kubernetes.io/control-plane}]
      containers: [{name: migrate, image: localhost/true:1}]
---
apiVersion: v1
kind: Pod
metadata: {name: bare, namespace: shop}
spec:
  serviceAccountName: clerk
  tolerations: [{key: node-role.kubernetes.io/control-plane}]
  containers: [{name: bare, image: localhost/pause:1}]
