# From the repository's root: docker build -f deploy/Dockerfile -t ballast:0.1.0 .

FROM rust:1.95-bookworm AS agent
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin ballast

# The same builds that the tests run.
FROM mambaorg/micromamba:2 AS renderers
RUN micromamba create --yes --prefix /tmp/renderers --override-channels --channel conda-forge \
    kubernetes-helm=4.2.0 kustomize=5.8.1

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libssl3 zlib1g \
    && rm -rf /var/lib/apt/lists/*
COPY --from=renderers /tmp/renderers/bin/helm /tmp/renderers/bin/kustomize /usr/local/bin/
COPY --from=agent /src/target/release/ballast /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/ballast"]
