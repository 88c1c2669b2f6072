#!/usr/bin/env bash
# Runs the container's command. If that is one of the broker's commands, root first hands over to the user rabbitmq.
set -euo pipefail
home=/var/lib/rabbitmq

fail() {
    echo "springhare: $*" >&2
    exit 1
}

# Gives the broker its data, its cookie and the directories above its data. RabbitMQ's data keeps its owner.
give_files_to_broker() {
    local base=${RABBITMQ_MNESIA_BASE:-$home/mnesia} path
    local parents=("$home" "$base" "${RABBITMQ_MNESIA_DIR:-$base}")
    for path in "$base"/*@*; do
        if mountpoint --quiet "$path"; then parents+=("$path"); fi
    done
    for path in "${parents[@]}" "$home/.erlang.cookie" /var/log/rabbitmq; do
        give "$path" -maxdepth 0
    done
    for path in "${parents[@]}"; do
        give "$path/springhare"
    done
    if [ -e "$home/format" ]; then
        for path in "$home"/{format,lock,member.json,log-*}; do give "$path"; done
    fi
}

# A mount may be read-only. That is no failure here, since the broker says so if it needs to write there.
give() {
    [ ! -e "$1" ] || find "$@" ! -user rabbitmq -exec chown --no-dereference rabbitmq '{}' + || true
}

command=${1:-}
command=${command##*/}
if [[ $EUID = 0 && ($command = rabbitmq* || $command = springhare*) ]]; then
    as_rabbitmq=(setpriv --reuid rabbitmq --regid rabbitmq --init-groups)
    "${as_rabbitmq[@]}" true || fail "cannot become the user rabbitmq; start the container with --user 999:999"
    if [ "$command" = rabbitmq-server ]; then
        give_files_to_broker
    fi
    exec "${as_rabbitmq[@]}" "$@"
fi
exec "$@"
