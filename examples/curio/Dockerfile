# An image for rented provers, with both Curio and cuzk. It follows Curio's makefiles, but it has never been built.
#
#   docker build --build-arg CURIO_VERSION=v1.28.4 -t registry.example.com/prover:1.28.4 examples/curio
#
# Build the version that your cluster runs: a newer Curio migrates the database when it starts.
ARG CUDA=13.0.0

FROM golang:1.26 AS go
FROM rust:1.86.0 AS rust

FROM nvidia/cuda:${CUDA}-devel-ubuntu24.04 AS build
RUN apt-get update && apt-get install -y --no-install-recommends \
    build-essential ca-certificates clang curl git jq pkg-config protobuf-compiler libprotobuf-dev \
    libgmp-dev libhwloc-dev libssl-dev ocl-icd-opencl-dev
COPY --from=go /usr/local/go /usr/local/go
COPY --from=rust /usr/local/cargo /usr/local/cargo
COPY --from=rust /usr/local/rustup /usr/local/rustup
ENV CARGO_HOME=/usr/local/cargo RUSTUP_HOME=/usr/local/rustup PATH=/usr/local/go/bin:/usr/local/cargo/bin:$PATH
ARG CURIO_VERSION=v1.28.4
RUN git clone --depth 1 --branch "$CURIO_VERSION" --recurse-submodules https://github.com/filecoin-project/curio /curio
WORKDIR /curio
# Curio would compile blst and batch sealing for the builder's own CPU, and a rented host has another. So blst is
# built first, portably, and batch sealing is left out. The fast CUDA prover stays in.
RUN git clone --depth 1 https://github.com/supranational/blst extern/supraseal/deps/blst \
    && cd extern/supraseal/deps/blst && ./build.sh -D__BLST_PORTABLE__
RUN make curio cuzk DISABLE_SUPRASEAL=1 FFI_USE_CUDA_SUPRASEAL=1

FROM nvidia/cuda:${CUDA}-runtime-ubuntu24.04
# Without aria2c, Curio fetches each parameter file over one connection. The start script uses psql and ssh.
RUN apt-get update && apt-get install -y --no-install-recommends \
    aria2 ca-certificates curl libgmp10 libhwloc15 ocl-icd-libopencl1 openssh-client postgresql-client procps \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /curio/curio /curio/cuzk /usr/local/bin/
ENV FIL_PROOFS_PARAMETER_CACHE=/var/tmp/filecoin-proof-parameters
