# Where /holdfast and its libraries come from: the build stage below, or an image that has them already.
ARG BINARY_FROM=build

# conda-forge's build of the version that the librocksdb-sys crate bundles, which would take tens of minutes to compile.
FROM mambaorg/micromamba:2 AS rocksdb
USER root
RUN micromamba create --yes --quiet --prefix /rocksdb --override-channels --channel conda-forge 'rocksdb=11.8.1=*default' \
    && mkdir /holdfast-lib \
    && cp /rocksdb/lib/librocksdb.so.11 $(ldd /rocksdb/lib/librocksdb.so.11 | grep -o '=> /rocksdb/[^ ]*' | cut -c 4-) /holdfast-lib \
    && ln -s librocksdb.so.11 /holdfast-lib/librocksdb.so

FROM rust:1.95-bookworm AS build
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libclang-dev \
    && rm -rf /var/lib/apt/lists/*
COPY --from=rocksdb /holdfast-lib /holdfast-lib
WORKDIR /src
COPY . .
ENV ROCKSDB_LIB_DIR=/holdfast-lib RUSTFLAGS=-Clink-arg=-Wl,-rpath,/usr/local/lib/holdfast:/holdfast-lib
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked --package holdfast \
    && install --strip target/release/holdfast /holdfast

FROM ${BINARY_FROM} AS binary

FROM debian:bookworm-slim
# A new named volume takes its owner from the folder that it is mounted on.
RUN install --directory --owner 10001 --group 10001 /var/lib/holdfast /etc/holdfast
COPY --from=binary /holdfast-lib /usr/local/lib/holdfast/
COPY --from=binary /holdfast /usr/local/bin/holdfast
USER 10001:10001
ENV HOLDFAST_DATA_DIR=/var/lib/holdfast HOLDFAST_LISTEN=0.0.0.0:9876
VOLUME /var/lib/holdfast
EXPOSE 9876 9877
# The image has no curl, so bash makes the request.
HEALTHCHECK --interval=2s --timeout=5s --start-period=60s --retries=5 CMD ["bash", "-c", \
    "exec 3<>/dev/tcp/127.0.0.1/9876 && printf 'GET /readyz HTTP/1.0\\r\\nHost: localhost\\r\\n\\r\\n' >&3 && read -r _ status _ <&3 && [[ $status == 200 ]]"]
ENTRYPOINT ["holdfast"]
CMD ["serve"]
