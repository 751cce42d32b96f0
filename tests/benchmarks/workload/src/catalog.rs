//! Large JSON.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

#[derive(Deserialize, Serialize)]
pub struct Item {
    id: u64,
    name: String,
    tags: Vec<String>,
    price: f64,
    in_stock: bool,
}

/// What the `compression` app sends.
pub static TEXT: LazyLock<String> = LazyLock::new(|| json(100_000));

/// A list of items that is a little over `bytes` long.
pub fn json(bytes: usize) -> String {
    let word = |number: u64| {
        let words = ["tea", "Kännchen", "porcelain", "\"best\"", "kettle", "saucer", "strainer"];
        words[number as usize % words.len()].to_owned()
    };
    let item = |id: u64| {
        let random = id.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32;
        Item {
            id,
            name: format!("{} {} no. {}", word(random), word(random >> 8), random % 9973),
            tags: (0..random % 4).map(|n| word(random >> (4 * n))).collect(),
            price: (random % 10_000) as f64 / 100.0,
            in_stock: random.is_multiple_of(3),
        }
    };
    let (mut items, mut length) = (Vec::new(), 0);
    while length < bytes {
        items.push(serde_json::to_string(&item(items.len() as u64)).unwrap());
        length += items.last().unwrap().len() + 1;
    }
    format!("[{}]", items.join(","))
}
