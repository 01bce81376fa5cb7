#!/usr/bin/env bash
# Usage: render.sh DIR
# Renders the chart into plain manifests, one folder for each profile and preset.
set -euo pipefail
chart=$(dirname "$0")/chart

for name in {kubeadm,kubespray,k3s,rke2,generic}{,-recommended}; do
  IFS=- read -r profile preset <<<"$name"
  mkdir -p "$1/$name"
  cat >"$1/$name/kustomization.yaml" <<END
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [muster.yaml]
END
  {
    cat <<END
# Rendered from the chart by \`make manifests\`. Do not edit.
apiVersion: v1
kind: Namespace
metadata:
  name: muster-system
  labels:
    # Host paths and the host's network are allowed only at this level.
    pod-security.kubernetes.io/enforce: privileged
END
    helm template muster "$chart" --namespace muster-system --kube-version 1.34.0 --no-hooks \
      --set "profile=$profile,preset=${preset:-basic}" |
      grep -v -e '^# Source:' -e '^ *$'
  } >"$1/$name/muster.yaml"
done
