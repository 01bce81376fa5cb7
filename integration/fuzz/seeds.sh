#!/usr/bin/env bash
# Usage: seeds.sh DIR
# Writes one well-formed input for each parser. The first byte chooses the parser.
set -euo pipefail
mkdir -p "$1" && cd "$1"
peer=https://10.0.0.1:2380

printf '0ETCD_NAME="etcd1" # a\nexport ETCD_INITIAL_ADVERTISE_PEER_URLS=%s\n' $peer >environment
printf '1spec:\n  containers:\n  - name: etcd\n    command: [etcd, --name=a, --initial-advertise-peer-urls, "%s"]\n' $peer >manifest
printf '2disable-apiserver: true\ndata-dir: /srv\n' >settings
printf '3a-0123abcd' >name
printf '4initial-advertise-peer-urls: %s,https://[fd00::1]:2380\n' $peer >config
printf '5%s' $peer >url
printf '5spiffe://muster/node/a' >identity
printf '5{"metadata":{"uid":"a","deletionTimestamp":"2026-01-01T00:00:00Z"},"spec":{"clusterIP":"b"}}' >object
printf '6{"version":1,"clusterId":"a","voters":["b"],"peaks":{"3":1},"history":[],"removals":{"b":%s}}' \
  '{"memberName":"b","trigger":"Request","askedAt":1,"holds":[{"reason":"Restored"}]}' >cluster
printf '7{"version":1,"node":"a","keep":false,"annotationVoid":false,"report":{"role":"worker","addresses":["::1"]}}' >node
printf 'etcd_disk_wal_fsync_duration_seconds_bucket{le="%s"} %s\n' 0.016 1 +Inf 9 | sed '1s/^/5\n/' >page
