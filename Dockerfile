FROM rust:1.95-trixie AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target,sharing=locked \
    cargo build --release --locked -p perpro \
    && install -s target/release/perpro /usr/local/bin/perpro

# Not distroless: child processes need /bin/sh.
FROM debian:trixie-slim
# Debian withdraws superseded versions, so pinning these would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates tini \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 perpro \
    && useradd --uid 10001 --gid perpro --home-dir /var/lib/perpro --shell /usr/sbin/nologin perpro \
    && install -d -o perpro -g perpro -m 700 /var/lib/perpro
COPY --from=build /usr/local/bin/perpro /usr/local/bin/perpro

ENV PERPRO_LISTEN=0.0.0.0:8400 \
    PERPRO_ADMIN_LISTEN=0.0.0.0:8401 \
    PERPRO_STATE_DIR=/var/lib/perpro/state
# Every command finds a perpro.toml that is mounted here.
WORKDIR /etc/perpro
USER 10001:10001
EXPOSE 8400 8401
# tini passes signals on, and reaps the orphans of stdio servers.
ENTRYPOINT ["tini", "--", "perpro"]
CMD ["serve"]
