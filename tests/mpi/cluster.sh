# shellcheck shell=bash
# Simulates hosts with network namespaces that are connected by bridges and have no external route.
# A script sources this instead of common.sh, which re-executes it in private namespaces.
if [[ -z ${TEST_CLUSTER:-} ]]; then
    namespaces=(--net --mount)
    unshare "${namespaces[@]}" true 2>/dev/null || namespaces+=(--user --map-root-user)
    if ! unshare "${namespaces[@]}" true; then
        echo "skipped: this user cannot create network namespaces"
        exit 77
    fi
    TEST_CLUSTER=1 PATH=$PATH:/usr/sbin:/sbin exec unshare "${namespaces[@]}" "$0" "$@"
fi

# shellcheck source=common.sh
. "$(dirname "${BASH_SOURCE[0]}")/common.sh"
require_commands ip nft nsenter ss
mount -t tmpfs hosts /run
export TMPDIR=/run # root of a user namespace cannot write to the real root's session directory
ip link set lo up

# run_on_host HOST COMMAND...
run_on_host() {
    nsenter --net="/run/netns/$1" "${@:2}"
}

# add_hosts COUNT SLOTS_PER_HOST: creates the hosts h1, h2, ..., replacing any earlier ones.
add_hosts() {
    local i link
    nft flush ruleset
    for link in $(ip -o link show | awk -F'[:@ ]+' '$2 != "lo" { print $2 }'); do
        ip link delete "$link" 2>/dev/null
    done
    ip -all netns delete
    hosts=()
    for ((i = 1; i <= $1; i++)); do
        hosts+=("h$i")
        echo "h$i slots=$2"
        ip netns add "h$i"
        run_on_host "h$i" ip link set lo up || fail_test "cannot create the host h$i"
    done >"$work_directory/hostfile"
    printf '127.0.0.1 localhost %s\n' "$HOSTNAME" >"$work_directory/hosts"
    mount --bind "$work_directory/hosts" /etc/hosts
    trap 'umount /etc/hosts' EXIT
    export TEST_NETWORK=eth0 TEST_HOSTFILE=$work_directory/hostfile \
        OMPI_MCA_btl_pincache_transport=tcp
}

# add_address HOST DEVICE ADDRESS
add_address() {
    local flags=()
    [[ $3 != *:* ]] || flags=(nodad)
    run_on_host "$1" ip address add "$3" dev "$2" "${flags[@]}" ||
        fail_test "cannot add the address $3 to $2 on $1"
    run_on_host "$1" ip link set "$2" up
}

# add_network DEVICE FORMAT: connects all hosts to a new bridge. FORMAT is a printf format that
# converts a host's number to its address.
# mpirun runs on the bridge, and reaches its daemons over eth0.
add_network() {
    local host address
    ip link add name "$1" type bridge mcast_snooping 0
    [[ -e /run/netns/head ]] || ip netns attach head $$
    # shellcheck disable=SC2059 # the format is the caller's
    add_address head "$1" "$(printf "$2" 254)"
    for host in "${hosts[@]}"; do
        # shellcheck disable=SC2059
        address=$(printf "$2" "${host#h}")
        ip link add name "$host$1" up master "$1" type veth peer name "$1" netns "$host"
        add_address "$host" "$1" "$address"
        [[ $1 != eth0 ]] || echo "${address%/*} $host" >>"$work_directory/hosts"
    done
}

# add_unroutable_interface DEVICE FORMAT: gives each host an interface that is up but isolated.
add_unroutable_interface() {
    local host
    for host in "${hosts[@]}"; do
        ip link add name "$host$1" up type veth peer name "$1" netns "$host"
        # shellcheck disable=SC2059
        add_address "$host" "$1" "$(printf "$2" "${host#h}")"
    done
}

# drop_packets DEVICE [MATCH...]: makes each host drop incoming packets that satisfy nft's MATCH.
drop_packets() {
    local host
    for host in "${hosts[@]}"; do
        run_on_host "$host" nft "add table inet faults
            add chain inet faults input { type filter hook input priority 0; }
            add rule inet faults input iifname $1 ${*:2} counter drop" ||
            fail_test "nft cannot add a rule on $host"
    done
}
