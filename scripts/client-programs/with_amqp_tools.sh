#!/usr/bin/env bash
# Publishes, gets and consumes with the C client's tools, which have no confirms, returns or transactions.
# Usage: with_amqp_tools.sh URL
set -euo pipefail
broker=--url=$1

expect() {
    [ "$1" = "$2" ] || { echo "expected '$1', found '$2'"; exit 1; }
}

expect jobs "$(amqp-declare-queue "$broker" --durable --queue jobs)"

# A body of many frames arrives whole.
seq 100000 | amqp-publish "$broker" --persistent --routing-key jobs
expect "$(seq 100000 | cksum)" "$(amqp-consume "$broker" --queue jobs --count 1 cksum)"

# What a consumer has not taken stays in the queue, in order.
seq 5 | amqp-publish "$broker" --persistent --routing-key jobs --line-buffered
expect "$(seq 3)" "$(amqp-consume "$broker" --queue jobs --prefetch-count 1 --count 3 cat)"
expect 4 "$(amqp-get "$broker" --queue jobs)"
expect 1 "$(amqp-delete-queue "$broker" --queue jobs)"

# A missing queue is an error.
expect 'error 404' "$(amqp-get "$broker" --queue jobs 2>&1 | grep -o 'error 404')"
