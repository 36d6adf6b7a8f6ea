# From the repository's root: docker build -f deploy/Dockerfile -t ballast:0.1.0 .
# It builds for the machine's own architecture, amd64 or arm64.
#
# To compile nothing, add --build-context binary=FOLDER, where FOLDER holds a Linux binary named ballast.

ARG RUST_IMAGE=docker.io/library/rust:1.95-bookworm
ARG MICROMAMBA_IMAGE=docker.io/mambaorg/micromamba:2
ARG RUNTIME_IMAGE=docker.io/library/debian:bookworm-slim

# The same builds that the tests run.
FROM ${MICROMAMBA_IMAGE} AS renderers
RUN micromamba create --yes --quiet --prefix /tmp/renderers --override-channels --channel conda-forge \
    kubernetes-helm=4.2.0 kustomize=5.8.1

FROM ${RUST_IMAGE} AS binary
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin ballast && mv target/release/ballast /ballast && rm -rf target

FROM ${RUNTIME_IMAGE}
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libssl3 zlib1g \
    && apt-get clean \
    && rm -rf /var/lib/apt/lists/*
COPY --from=renderers /tmp/renderers/bin/helm /tmp/renderers/bin/kustomize /usr/local/bin/
COPY --from=binary /ballast /usr/local/bin/
# For a bill of materials, since a scanner can read neither the crates of ballast nor the version of kustomize.
COPY --from=renderers /tmp/renderers/conda-meta/kustomize-*.json /usr/share/ballast/conda-meta/
COPY Cargo.lock /usr/share/ballast/
# By default glibc keeps freed memory for each thread, which adds half to the agent's peak. The benchmarks read this line.
ENV MALLOC_ARENA_MAX=1 MALLOC_MMAP_THRESHOLD_=131072
USER 65532:65532
# Fails the build if a program lacks a library, or is for another architecture.
RUN ballast --version && helm version --short && kustomize version
LABEL org.opencontainers.image.title="Ballast" \
      org.opencontainers.image.description="A GitOps bundle-deployment agent for Kubernetes"
ENTRYPOINT ["/usr/local/bin/ballast"]
