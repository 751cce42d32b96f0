-- `IF NOT EXISTS` here and in the next file adopts a database that version 0.1.0 made, which has no record of them.
CREATE TABLE IF NOT EXISTS tenants (
    name text PRIMARY KEY,
    last_event bigint NOT NULL DEFAULT 0
);

CREATE TABLE IF NOT EXISTS users (
    name text PRIMARY KEY,
    tenant text NOT NULL REFERENCES tenants,
    password_hash text NOT NULL,
    roles text[] NOT NULL
);

CREATE TABLE IF NOT EXISTS orders (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    tenant text NOT NULL REFERENCES tenants,
    idempotency_key text NOT NULL,
    is_cancelled boolean NOT NULL DEFAULT false,
    UNIQUE (tenant, idempotency_key)
);
CREATE INDEX IF NOT EXISTS orders_tenant_id_idx ON orders (tenant, id);

CREATE TABLE IF NOT EXISTS order_lines (
    order_id bigint REFERENCES orders,
    position integer,
    sku text NOT NULL,
    quantity integer NOT NULL,
    PRIMARY KEY (order_id, position)
);
