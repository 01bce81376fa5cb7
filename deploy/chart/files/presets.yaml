# What each preset gives the values that values.yaml leaves null. `recommended` is laid over `basic`.
basic:
  policy:
    deadMemberDelay: 5s
    holdLiveMembers: false
    masterLabel: true
    removeAnnotation: true
    manageLearners: false
    defragment: false
  drainGuard: {enabled: false}
  snapshots: {enabled: false}
  coordinator: {replicas: 2}
recommended:
  policy:
    # Longer than a reboot, during which a cloud controller may delete the Node.
    deadMemberDelay: 5m
    holdLiveMembers: true
    masterLabel: false
    # A kubelet can annotate its own Node.
    removeAnnotation: false
    manageLearners: true
    defragment: true
    expectedVoters: 3
  drainGuard: {enabled: true}
  snapshots: {enabled: true}
  coordinator: {replicas: 3}
