# A container of this image needs packaging/seccomp.json, as docs/install.md explains.

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --workspace

FROM debian:bookworm-slim
# `springhare ctl` as root trusts a broker only if its user's id is below 1000.
RUN groupadd --system --gid 999 springhare \
    && useradd --system --uid 999 --gid springhare --home-dir /var/lib/springhare springhare \
    && install -d -o springhare -g springhare -m 0700 /var/lib/springhare \
    && mkdir -p /etc/springhare/conf.d \
    && ln -s springhare /usr/local/bin/rabbitmqctl \
    && ln -s springhare /usr/local/bin/rabbitmq-diagnostics \
    && ln -s springhare /usr/local/bin/rabbitmq-queues \
    && ln -s springhare /usr/local/bin/rabbitmq-upgrade
COPY --chown=999:999 packaging/docker/springhare.conf /etc/springhare/
COPY --from=build /source/target/release/springhare /source/target/release/springhare-loadgen /usr/local/bin/

USER 999:999
VOLUME /var/lib/springhare
EXPOSE 5672 15672
HEALTHCHECK --interval=10s --timeout=5s --start-period=10m CMD ["springhare", "ctl", "--quiet", "check_running"]
CMD ["springhare", "serve", "--config", "/etc/springhare/springhare.conf", "--config", "/etc/springhare/conf.d"]
