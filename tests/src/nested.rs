//! A type with every kind of nesting, random values of it, and the ways in which clients spell them.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// What is sent.
#[derive(Debug, Deserialize, Serialize)]
pub struct Catalogue {
    title: String,
    open: bool,
    ids: Vec<u32>,
    owner: Option<Person>,
    people: Vec<Person>,
    stock: BTreeMap<String, i64>,
    shapes: Vec<Shape>,
    #[serde(flatten)]
    paging: Paging,
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Person {
    nick_name: String,
    age: Option<u8>,
    is_admin: bool,
    level: Level,
    tags: Vec<String>,
}

#[derive(Debug, Deserialize, Serialize)]
enum Level {
    Low,
    High,
}

/// `size` is a number in one variant, and text in another.
#[derive(Debug, Deserialize, Serialize)]
#[serde(tag = "kind")]
enum Shape {
    Circle { size: f64, filled: bool },
    Label { size: String, corners: Vec<i16> },
    Point,
}

#[derive(Debug, Deserialize, Serialize)]
struct Paging {
    limit: u16,
    cursor: String,
    after: Option<i32>,
    columns: Vec<String>,
    reviewer: Option<Person>,
    exact: bool,
}

fn text(random: &mut Rng) -> String {
    let texts =
        ["007", "7", "true", "1e3", "a b", "a&b=c", "é", "[x]", "50%", "a+b", "x.y", "null"];
    random.choice(texts).unwrap().to_owned()
}

fn several<T>(random: &mut Rng, mut make: impl FnMut(&mut Rng) -> T) -> Vec<T> {
    (0..random.usize(..4)).map(|_| make(random)).collect()
}

fn person(random: &mut Rng) -> Person {
    Person {
        nick_name: text(random),
        age: random.bool().then(|| random.u8(..)),
        is_admin: random.bool(),
        level: if random.bool() { Level::Low } else { Level::High },
        tags: several(random, text),
    }
}

fn shape(random: &mut Rng) -> Shape {
    match random.u8(..3) {
        0 => Shape::Circle { size: f64::from(random.i16(..)) / 4.0, filled: random.bool() },
        1 => Shape::Label { size: text(random), corners: several(random, |random| random.i16(..)) },
        _ => Shape::Point,
    }
}

impl Catalogue {
    /// A random one, as JSON.
    pub fn random(random: &mut Rng) -> Value {
        let key = |random: &mut Rng| random.choice(["tea", "rice", "12345678"]).unwrap().to_owned();
        let catalogue = Self {
            title: text(random),
            open: random.bool(),
            ids: several(random, |random| random.u32(..)),
            owner: random.bool().then(|| person(random)),
            people: several(random, person),
            stock: several(random, |random| (key(random), random.i64(..))).into_iter().collect(),
            shapes: several(random, shape),
            paging: Paging {
                limit: random.u16(..),
                cursor: text(random),
                after: random.bool().then(|| random.i32(..)),
                columns: several(random, text),
                reviewer: random.bool().then(|| person(random)),
                exact: random.bool(),
            },
        };
        serde_json::to_value(catalogue).unwrap()
    }
}

/// Who writes a query or a form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Speller {
    /// `ids=4&ids=5`, `on` for a ticked checkbox and nothing for an unticked one, and every empty input.
    Browser,
    /// `ids[]=4`, and indexes for lists of objects.
    Axios,
    /// `ids[0]=4`, and an empty value for `null`.
    Qs,
    /// qs with `allowDots`, which is also how ASP.NET Core and Spring write.
    Dots,
}

impl Speller {
    /// All four.
    pub const ALL: [Self; 4] = [Self::Browser, Self::Axios, Self::Qs, Self::Dots];

    /// The fields that stand for `value`, which is under `key`.
    pub fn fields(self, key: &str, value: &Value) -> Vec<(String, String)> {
        let single = |text: &str| vec![(key.to_owned(), text.to_owned())];
        match value {
            Value::Null if self == Self::Axios => Vec::new(),
            Value::Null => single(""),
            Value::Bool(true) if self == Self::Browser => single("on"),
            Value::Bool(false) if self == Self::Browser => Vec::new(),
            Value::String(text) => single(text),
            Value::Array(items) => (items.iter().enumerate())
                .flat_map(|(index, item)| match self {
                    Self::Browser if !item.is_object() => self.fields(key, item),
                    Self::Axios if !item.is_object() => self.fields(&format!("{key}[]"), item),
                    _ => self.fields(&format!("{key}[{index}]"), item),
                })
                .collect(),
            Value::Object(entries) => (entries.iter())
                .flat_map(|(name, entry)| match self {
                    _ if key.is_empty() => self.fields(name, entry),
                    Self::Dots => self.fields(&format!("{key}.{name}"), entry),
                    _ => self.fields(&format!("{key}[{name}]"), entry),
                })
                .collect(),
            other => single(&other.to_string()),
        }
    }
}

/// The variables that stand for `value`. Each list or table is written in one of the ways that it can be.
pub fn variables(name: &str, value: &Value, random: &mut Rng) -> Vec<(String, String)> {
    let single = |text: String| vec![(name.to_owned(), text)];
    let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let entries: Vec<_> = match value {
        Value::Null => return if random.bool() { single(String::new()) } else { Vec::new() },
        Value::Array(items) => {
            items.iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect()
        }
        Value::Object(entries) => {
            entries.iter().map(|(key, entry)| (key.to_uppercase(), entry)).collect()
        }
        other => return single(plain(other)),
    };
    let is_flat = value.is_array()
        && entries.iter().all(|(_, item)| !item.is_object() && !plain(item).starts_with('['));
    match random.u8(..3) {
        way if way == 0 || entries.is_empty() => single(value.to_string()),
        1 if is_flat => {
            single(entries.iter().map(|(_, item)| plain(item)).collect::<Vec<_>>().join(","))
        }
        _ => entries
            .iter()
            .flat_map(|(key, entry)| variables(&format!("{name}__{key}"), entry, random))
            .collect(),
    }
}
