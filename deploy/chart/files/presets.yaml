# What each preset gives the values that values.yaml leaves null.
recommended:
  policy: {masterLabel: false, manageLearners: true, defragment: true}
  drainGuard: {enabled: true}
  snapshots: {enabled: true}
  coordinator: {replicas: 3}
# Membership only.
basic:
  policy: {masterLabel: true, manageLearners: false, defragment: false}
  drainGuard: {enabled: false}
  snapshots: {enabled: false}
  coordinator: {replicas: 2}
