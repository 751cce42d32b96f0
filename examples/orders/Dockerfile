# From the repository's root: docker build --file examples/orders/Dockerfile --tag orders:0.1.0 .
FROM rust:1.100-trixie AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package orders

FROM debian:trixie-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/release/orders /usr/local/bin/
WORKDIR /etc/orders
COPY examples/orders/lily.toml examples/orders/lily.production.toml ./
ENV LILY_PROFILE=production
USER 65534:65534
EXPOSE 8080 9090
# No shell in between, so that SIGTERM reaches the service.
ENTRYPOINT ["orders"]
