# shellcheck shell=bash
# Sourced after common.sh, by the scripts that need Kubernetes.
: "${root:?}" "${build:?}"

kubernetes_version=1.34.3
cluster_images=(host sandbox browser gemini)
export PATH=$build/kubernetes/bin:$build/containerd/usr/bin:$build/containerd/usr/sbin:$PATH:/usr/sbin

# Debian has none of these, or only older ones.
install_kubernetes() {
  install_from_conda kubernetes "kubernetes-"{server,node,client}"=$kubernetes_version" kubernetes-helm etcd coredns || exit
}

# Installs what a node needs, and builds the images. Exits with 77 if this machine cannot be a node.
prepare_own_cluster() {
  if ((EUID != 0)) || ! findmnt -t cgroup -O memory >/dev/null; then
    say "the test cluster needs root and cgroup v1. SANDMOAT_TEST_KUBECONFIG can name another: see docs/contributing.md"
    exit 77
  fi
  install_kubernetes
  unpack_server containerd containerd runc
  install_postgres
  install_packages catatonit conntrack containernetworking-plugins iproute2 iptables nftables openssl python3-yaml
  "$root/scripts/images" --local-base --only "${cluster_images[*]}"
}

# on_own_cluster COMMAND...; starts the cluster, runs the command on its node through `inside`, and removes it again.
on_own_cluster() {
  local cluster=$root/tests/cluster/cluster.sh image
  prepare_own_cluster
  CLUSTER_DIR=$(mktemp -d)/cluster
  export CLUSTER_DIR
  trap '"$root/tests/cluster/cluster.sh" down && rmdir "${CLUSTER_DIR%/*}"' EXIT
  "$cluster" up
  for image in "${cluster_images[@]}"; do "$cluster" load-image "$build/images/$image.tar" >/dev/null; done
  "$cluster" exec "$root/tests/cluster/inside" --node "$CLUSTER_DIR/admin.kubeconfig" "$@"
}
