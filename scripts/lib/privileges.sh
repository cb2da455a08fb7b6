# shellcheck shell=bash
# The set-up that a sandbox needs from root. None of it weakens a boundary: where it cannot be done, sandmoat itself
# refuses to start a run, and says why.

# An ordinary user needs ids besides their own, so that a sandbox is nobody on the host.
ensure_subordinate_ids() {
  ((EUID != 0)) || return 0
  local user first
  user=$(id -un)
  if grep -qsE "^($user|$EUID):" /etc/subuid && grep -qsE "^($user|$EUID):" /etc/subgid; then return; fi
  first=$(cat /etc/subuid /etc/subgid 2>/dev/null | awk -F: -v n=1000000000 '$2 + $3 > n { n = $2 + $3 } END { printf "%d", n }')
  # usermod knows only local accounts, and the files take any name.
  # shellcheck disable=SC2016
  as_root "give $user a range of ids for sandboxes" sh -c 'echo "$1" >>/etc/subuid && echo "$1" >>/etc/subgid' \
    sh "$user:$first:65536"
}

has_cgroup_v1() { grep -qE '^[0-9]+:([^:]*,)?memory[,:]' /proc/self/cgroup; }

# The folder of this process's cgroup for a v1 controller, or with no argument for v2.
own_cgroup() {
  local path mount mount_root
  if (($# > 0)); then
    path=$(sed -nE "s/^[0-9]+:([^:]*,)?$1(,[^:]*)?://p" /proc/self/cgroup)
    read -r mount mount_root < <(findmnt -rn -t cgroup -O "$1" -o TARGET,FSROOT) || return
  else
    path=$(sed -n 's/^0:://p' /proc/self/cgroup)
    read -r mount mount_root < <(findmnt -rn -t cgroup2 -o TARGET,FSROOT) || return
  fi
  path=$mount${path#"${mount_root%/}"}
  printf '%s\n' "${path%/}"
}

# v1: a folder `sandmoat-UID` that belongs to the user, beneath each of their own cgroups.
delegate_cgroup_v1() {
  local controller own missing=()
  for controller in memory pids cpu cpuacct; do
    own=$(own_cgroup "$controller") || continue
    [[ -w $own || -w $own/sandmoat-$EUID ]] || missing+=("$own/sandmoat-$EUID")
  done
  ((${#missing[@]} == 0)) || as_root "make cgroups for sandboxes" install -d -o "$EUID" "${missing[@]}"
}

offers_controllers() {
  local controller
  for controller in cpu memory pids; do grep -qsw "$controller" "$1/cgroup.controllers" || return; done
}

# Replaces this shell with COMMAND, in a cgroup beneath which it may make others.
exec_with_cgroup() {
  local own delegate=${BASH_SOURCE[0]%/*}/delegate-cgroup scope=(systemd-run --quiet --collect --scope --property=Delegate=yes)
  if has_cgroup_v1; then
    delegate_cgroup_v1 || true
    exec "$@"
  fi
  own=$(own_cgroup) || exec "$@"
  if [[ $own == */sandmoat-host && -w ${own%/*}/cgroup.procs ]]; then exec "$@"; fi

  if [[ ! -d /run/systemd/system ]]; then
    as_root "delegate the cgroup $own" "$delegate" "$EUID" $$ "$own" || true
    exec "$@"
  fi
  # From version 254, systemd-run may expand the variables in a command.
  if [[ $(systemd-run --help) == *--expand-environment* ]]; then scope+=(--expand-environment=no); fi
  if ((EUID == 0)); then exec "${scope[@]}" -- "$@"; fi
  if offers_controllers "/sys/fs/cgroup/user.slice/user-$EUID.slice/user@$EUID.service" &&
    "${scope[@]}" --user true </dev/null >/dev/null 2>&1; then
    exec "${scope[@]}" --user -- "$@"
  fi
  as_root "make a cgroup for sandboxes, as your login has no systemd user manager that can" \
    "${scope[@]}" -- "$delegate" "$EUID" $$ || true
  exec "$@"
}

# For a script that starts several hosts. With cgroup v2 they can share a delegated cgroup only from its leaf.
step_into_leaf() {
  local own
  if has_cgroup_v1 || ! own=$(own_cgroup) || [[ $own == */sandmoat-host ]]; then return; fi
  mkdir -p "$own/sandmoat-host" && echo $$ >"$own/sandmoat-host/cgroup.procs"
}
