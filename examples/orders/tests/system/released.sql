-- A database as version 0.1.0 made it, with one order.
CREATE TABLE migrations (version integer PRIMARY KEY);
INSERT INTO migrations VALUES (1), (2);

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
-- Both the history that SSE clients follow, and the outbox for the warehouse.
CREATE TABLE events (
    tenant text REFERENCES tenants,
    number bigint,
    order_id bigint NOT NULL REFERENCES orders,
    kind text NOT NULL,
    is_relayed boolean NOT NULL DEFAULT false,
    PRIMARY KEY (tenant, number)
);
CREATE INDEX ON events (number) WHERE NOT is_relayed;

INSERT INTO tenants VALUES ('acme', 1);
INSERT INTO orders (tenant, idempotency_key) VALUES ('acme', 'first');
INSERT INTO order_lines VALUES (1, 1, 'TEA', 3);
INSERT INTO events VALUES ('acme', 1, 1, 'placed', true);
