apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
skipPhases: [preflight, addon]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: VERSION
imageRepository: localhost
controlPlaneEndpoint: 10.200.0.1:6443
networking: {serviceSubnet: 10.96.0.0/16}
etcd:
  local:
    imageTag: 3.5.16-0
    extraArgs: [{name: quota-backend-bytes, value: "67108864"}]
controllerManager:
  extraArgs: [{name: node-monitor-grace-period, value: 25s}]
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: [none]
failSwapOn: false
localStorageCapacityIsolation: false
oomScoreAdj: 1
resolvConf: /etc/resolv.conf
evictionHard: {memory.available: 1Mi, nodefs.available: 1Mi, imagefs.available: 1Mi}
imageGCHighThresholdPercent: 100
