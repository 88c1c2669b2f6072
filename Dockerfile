# An image that takes the place of rabbitmq:4-management. packaging/check-image reads the second stage.

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --workspace

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /source/target/release/springhare /source/target/release/springhare-loadgen /usr/local/bin/
COPY packaging/docker /tmp/docker
RUN /tmp/docker/install-files / && rm -r /tmp/docker

ENV HOME=/var/lib/rabbitmq
ENV LANG=C.UTF-8
VOLUME /var/lib/rabbitmq
EXPOSE 1883 5551 5552 5671 5672 8883 15671 15672 15673 15674 15675 15676 15691 15692 25672 61613 61614
HEALTHCHECK --interval=10s --timeout=5s --start-period=10m CMD ["rabbitmq-diagnostics", "--quiet", "check_running"]
ENTRYPOINT ["docker-entrypoint.sh"]
CMD ["rabbitmq-server"]
