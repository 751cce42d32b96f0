//! A query string, or a form.

use serde::{Deserialize, Serialize};

pub const SEARCH: &str =
    "text=green+tea+%26+biscuits&page=3&size=50&sort=price&in_stock=true&country=DE";

#[derive(Deserialize, Serialize)]
pub struct Search {
    text: String,
    page: u32,
    size: Option<u32>,
    sort: String,
    in_stock: bool,
    country: Option<String>,
}
