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
  # Run `kubectl muster snapshot save` in a CronJob, and once at the install. A snapshot holds every Secret.
  enabled: null  # true; basic: false
  schedule: "0 */6 * * *"
  keep: 8
  # Status and an alert call for a person once the last good one is older. Allow for one run that fails.
  maxAge: 13h
  # age public keys. A bucket needs them, or noEncrypt.
  encryptTo: []
  # Save to the bucket in the clear, so that whoever can read it can read every Secret.
  noEncrypt: false
  # Where they go, unless claimName or bucket.url is set: on whichever control-plane node the Job runs.
  hostPath: /var/lib/muster/snapshots
  # A PersistentVolumeClaim in muster's namespace.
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
  # For your Prometheus's selectors.
  labels: {}
