# The three servers for development, reachable from this machine only.
services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: orders
      POSTGRES_PASSWORD: orders
    ports: ["127.0.0.1:5432:5432"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=orders]
      interval: 1s
      retries: 30
  mongodb:
    image: mongo:8
    ports: ["127.0.0.1:27017:27017"]
  redis:
    image: redis:8
    # The warehouse's messages are here, and must outlive a restart.
    command: [redis-server, --appendonly, "yes", --appendfsync, always]
    ports: ["127.0.0.1:6379:6379"]
