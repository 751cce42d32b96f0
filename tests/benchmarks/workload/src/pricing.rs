//! The business logic of the `api` app: an order goes in, a quote comes out.

use serde::{Deserialize, Serialize};

use crate::tokens::User;

/// The query string.
#[derive(Deserialize)]
pub struct Terms {
    currency: Currency,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "UPPERCASE")]
enum Currency {
    Eur,
    Usd,
}

/// The request body.
#[derive(Deserialize)]
pub struct Order {
    customer: String,
    note: String,
    lines: Vec<Line>,
}

#[derive(Deserialize)]
struct Line {
    sku: String,
    quantity: u16,
    cents: u32,
}

/// The response body.
#[derive(Serialize)]
pub struct Quote {
    tenant: String,
    id: u64,
    clerk: String,
    customer: String,
    note: String,
    currency: Currency,
    total_cents: u64,
}

/// The singleton that each request's checkout depends on.
pub struct PriceList {
    sale_prefix: &'static str,
    sale_percent: u64,
    euro_cents_per_dollar: u64,
}

impl PriceList {
    pub fn quote(
        &self,
        tenant: String,
        id: u64,
        terms: Terms,
        order: Order,
        clerk: &User,
    ) -> Quote {
        let dollar_cents: u64 = order.lines.iter().map(|line| self.price(line)).sum();
        Quote {
            tenant,
            id,
            clerk: clerk.name.as_ref().to_owned(),
            customer: order.customer,
            note: order.note,
            currency: terms.currency,
            total_cents: match terms.currency {
                Currency::Eur => dollar_cents * self.euro_cents_per_dollar / 100,
                Currency::Usd => dollar_cents,
            },
        }
    }

    fn price(&self, line: &Line) -> u64 {
        let full = u64::from(line.quantity) * u64::from(line.cents);
        if line.sku.starts_with(self.sale_prefix) {
            full - full * self.sale_percent / 100
        } else {
            full
        }
    }
}

impl Default for PriceList {
    fn default() -> Self {
        Self { sale_prefix: "TEA-", sale_percent: 10, euro_cents_per_dollar: 92 }
    }
}
