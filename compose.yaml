# RABBITMQ_DEFAULT_PASS=... docker compose up --detach --wait
services:
  springhare:
    build: .
    # The node's name comes from it.
    hostname: springhare
    # As this user, the container needs no capabilities.
    user: "999:999"
    environment:
      RABBITMQ_DEFAULT_USER: ${RABBITMQ_DEFAULT_USER:-admin}
      RABBITMQ_DEFAULT_PASS: ${RABBITMQ_DEFAULT_PASS:?choose a password for the first user}
    ports:
      - 127.0.0.1:5672:5672
      - 127.0.0.1:15672:15672
    volumes:
      - data:/var/lib/rabbitmq
    security_opt:
      # This profile allows io_uring. Without it, the broker uses epoll.
      - seccomp=packaging/seccomp.json
      - no-new-privileges:true
    cap_drop: [ALL]
    read_only: true
    ulimits:
      memlock: 536870912
      nofile: 524288
    restart: unless-stopped
    stop_grace_period: 30s

volumes:
  data:
