FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --profile dist --features jemalloc --path . --root /out

FROM debian:bookworm-slim
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* && install --directory --owner nobody /data
COPY --from=build /out/bin/vystak-gateway /usr/local/bin/
USER nobody
ENV VYSTAK_GATEWAY_DATA_DIR=/data
VOLUME /data
ENTRYPOINT ["vystak-gateway"]
CMD ["serve"]
