-- Both the history that SSE clients follow, and the outbox for the warehouse.
CREATE TABLE IF NOT EXISTS events (
    tenant text REFERENCES tenants,
    number bigint,
    order_id bigint NOT NULL REFERENCES orders,
    kind text NOT NULL,
    is_relayed boolean NOT NULL DEFAULT false,
    PRIMARY KEY (tenant, number)
);
CREATE INDEX IF NOT EXISTS events_number_idx ON events (number) WHERE NOT is_relayed;
