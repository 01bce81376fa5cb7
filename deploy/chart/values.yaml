# recommended, or basic for membership only. It decides the values that are null below, unless you set them.
preset: recommended
# kubeadm, kubespray, k3s, rke2 or generic. See files/profiles.yaml for what each sets.
profile: kubeadm
# enforce, observe or release. By default observe on k3s and RKE2, and enforce elsewhere.
mode: ""
# The P in annotations and keys. By default rke2 on RKE2, and k3s elsewhere.
program: ""
# For the Pods that read host files. Where SELinux confines containers, set spc_t.
seLinuxType: ""
# Lets those Pods read host files that are not root's, as under RKE2's CIS profile. It adds the capability DAC_OVERRIDE.
readAnyOwner: false

image:
  # The images are PREFIX/muster-agent and PREFIX/muster-coordinator.
  prefix: localhost
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

etcd:
  # Members to start from. By default the one on the coordinator's own node.
  endpoints: []
  # A Secret with ca.crt, tls.crt and tls.key, used instead of host files.
  # The kubespray and generic profiles default to muster-etcd.
  secretName: ""
  # Single files on the host, to override the profile's: {ca: PATH, cert: PATH, key: PATH}.
  hostFiles: {}

# Each is the coordinator's flag of that name.
policy:
  liveMemberDelay: 2s
  # Keep it longer than a reboot, during which a cloud controller may delete the Node.
  deadMemberDelay: 5m
  minVoters: 1
  # By default 3 once the cluster has had three voters, and until then none.
  expectedVoters: null
  holdLiveMembers: true
  masterLabel: null     # false; basic: true
  # With this on, anyone who may patch a Node can remove its member, and that includes its kubelet.
  removeAnnotation: false
  manageLearners: null  # true; basic: false
  learnerDelay: 5m
  # Defragment when it is due, and recover from NOSPACE.
  defragment: null      # true; basic: false
  defragmentMinSize: 100MiB

drainGuard:
  # Make a drain of a voter's Node wait until etcd can spare it. Only in enforce mode.
  enabled: null  # true; basic: false

snapshots:
  # Keep a continuous backup, with a recorder on each control-plane node. It holds every Secret.
  enabled: null  # true; basic: false
  # When to save a base, in UTC. The changes in between are recorded as they happen.
  schedule: "0 */6 * * *"
  # How many bases to keep. Any moment since the oldest can be restored.
  keep: 8
  # For how many earlier days to keep one base each.
  keepDaily: 0
  # Status and an alert call for a person once the last good base is older. Allow for one that fails.
  maxAge: 13h
  # And once the best node's folder, or the bucket, is further behind.
  maxLag: 2m
  # age public keys. A bucket needs them, or noEncrypt. With a bucket, only the copy there is encrypted.
  encryptTo: []
  # Save to the bucket in the clear, so that whoever can read it can read every Secret.
  noEncrypt: false
  # An encrypted backup also holds the PKI and the API's encryption configuration. Name the host folder of that
  # configuration if it is not under /etc/kubernetes.
  keyFolders: []
  # Each control-plane node's own copy, unless claimName is set.
  hostPath: /var/lib/muster/snapshots
  # etcd's data folder, if it is not /var/lib/etcd. The recorder tells the coordinator how much room that disk has.
  etcdDataDir: ""
  # A PersistentVolumeClaim in muster's namespace. A single recorder then writes there instead.
  claimName: ""
  bucket:
    # s3://BUCKET/PREFIX
    url: ""
    # A Secret whose keys are the AWS_ variables. It is also mounted at /var/run/secrets/muster/bucket.
    secretName: ""

# What happens when someone deletes a member's Node that is Ready, and has asked for neither removal nor keeping:
# warn, deny or none.
admission: warn

coordinator:
  replicas: null  # 3; basic: 2
  # For when Pods cannot reach etcd. It allows one replica a node, so set replicas to no more than that.
  hostNetwork: false
  grpcPort: 9443
  httpPort: 9442
  # Replaces the rule that places replicas on control-plane and etcd nodes.
  nodeSelector: {}
  # Added to the built-in ones.
  tolerations: []
  extraArgs: []
  resources:
    requests: {cpu: 20m, memory: 64Mi}
    limits: {memory: 512Mi}

agent:
  # Run on workers too. Always so in the generic profile.
  everyNode: false
  # For the kubelet's probes, on the node's loopback address.
  httpPort: 9441
  # Host paths to mount besides the profile's, read-only under /host: [{path: PATH, type: Directory}].
  hostPaths: []
  # $(NODE_NAME) and $(HOST_IP) are expanded.
  extraArgs: []
  resources:
    requests: {cpu: 5m, memory: 16Mi}
    limits: {memory: 64Mi}

# Both need the Prometheus Operator.
monitoring:
  podMonitor: false
  alerts: false
  # A ConfigMap with the label that Grafana's sidecar looks for.
  dashboard: false
  # For your Prometheus's selectors.
  labels: {}
