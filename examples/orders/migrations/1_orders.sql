CREATE TABLE tenants (
    name text PRIMARY KEY,
    last_event bigint NOT NULL DEFAULT 0
);

CREATE TABLE users (
    name text PRIMARY KEY,
    tenant text NOT NULL REFERENCES tenants,
    password_hash text NOT NULL,
    roles text[] NOT NULL
);

CREATE TABLE orders (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    tenant text NOT NULL REFERENCES tenants,
    idempotency_key text NOT NULL,
    is_cancelled boolean NOT NULL DEFAULT false,
    UNIQUE (tenant, idempotency_key)
);
CREATE INDEX ON orders (tenant, id);

CREATE TABLE order_lines (
    order_id bigint REFERENCES orders,
    position integer,
    sku text NOT NULL,
    quantity integer NOT NULL,
    PRIMARY KEY (order_id, position)
);
