# From the repository's root: docker build --file deploy/Dockerfile --tag a2a-gateway .

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --release --locked --bin a2a-gateway \
    && cp target/release/a2a-gateway /usr/local/bin/

FROM debian:bookworm-slim
RUN install --directory --owner 65532 --group 65532 /var/lib/a2a-gateway
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /usr/local/bin/a2a-gateway /usr/local/bin/
USER 65532:65532
# Mount the configuration here. For the embedded store, set store.url = "file:/var/lib/a2a-gateway/state" and
# mount a volume at /var/lib/a2a-gateway. To reach the admin listener, set admin.listen = "0.0.0.0:9090".
WORKDIR /etc/a2a-gateway
EXPOSE 8443 9090
ENTRYPOINT ["a2a-gateway"]
CMD ["serve"]
