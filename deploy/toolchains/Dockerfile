# An example: Go, Rust, Java, CMake, Ruby, PHP, and the servers for
# `services = ["postgres", "redis"]`.
#   docker compose build
#   docker build -t patchmesh-toolchains:local deploy/toolchains
# Keep toolchains under /usr, all of which the sandbox sees.
ARG BASE=patchmesh:local

FROM golang:1.27-bookworm AS go
FROM rust:1.95-slim-bookworm AS rust

FROM ${BASE}
USER 0
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends default-jdk-headless maven cmake g++ make \
        ruby-dev ruby-bundler php-cli php-mbstring php-xml composer unzip postgresql redis-server \
    && rm -rf /var/lib/apt/lists/*
COPY --from=go /usr/local/go /usr/local/go
COPY --from=rust /usr/local/rustup /usr/local/rustup
COPY --from=rust /usr/local/cargo/bin /usr/local/cargo/bin
ENV PATH=/usr/local/go/bin:/usr/local/cargo/bin:$PATH RUSTUP_HOME=/usr/local/rustup
USER 10001:10001
