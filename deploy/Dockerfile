# From the repository's root: docker build --file deploy/Dockerfile --tag fuseline .

FROM rust:1.95-slim-bookworm AS build
# For deploy/dist. Debian drops old versions from its mirrors, so pins would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openssl python3 python3-venv redis-server \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /build
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/build/target \
    deploy/dist \
    && deploy/image/assemble target/dist/fuseline /image \
    && mkdir /state

FROM scratch
COPY --from=build /image /
COPY --from=build --chown=65532:65532 /state /var/lib/fuseline
USER 65532:65532
# Every command finds gateway.toml here, so `docker exec NAME fuseline status` needs no flags.
WORKDIR /etc/fuseline
EXPOSE 8800 8801
ENTRYPOINT ["/usr/local/bin/fuseline"]
CMD ["serve"]
