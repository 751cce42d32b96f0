//! Walks a JSON text again, to turn the positions of its faults into field paths such as `items[2].name`.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt::{self, Write};

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use crate::parse::validation::collector::Fault;
use crate::support::syntax::shorten;

/// The path from the root to the current value.
#[derive(Default)]
struct JsonPath<'a> {
    /// For each level, the entry's index in its array or object.
    positions: Vec<u32>,
    /// For each level, the entry's key, or `None` in an array.
    keys: Vec<Option<Cow<'a, str>>>,
}

impl JsonPath<'_> {
    /// The path as text. It is shortened after each level, since a thousand faults may lie below the same long keys.
    fn name(&self) -> String {
        let mut name = String::new();
        for (position, key) in self.positions.iter().zip(&self.keys) {
            let _ = match key.as_deref().map(shorten) {
                Some(key) if name.is_empty() => write!(name, "{key}"),
                Some(key) => write!(name, ".{key}"),
                None => write!(name, "[{position}]"),
            };
            name = shorten(&name);
        }
        name
    }
}

enum Found<'a> {
    Value,
    /// One key of the object at the place.
    Key(&'a str),
    /// The value at the place, which is a string.
    Text(&'a str),
}

/// The path of the value in which each fault arose.
pub(super) fn places(json: &str, faults: &[Fault]) -> Vec<String> {
    let route = |fault: &Fault| fault.trail.iter().rev().copied().collect::<Vec<_>>();
    let mut routes: Vec<_> = faults.iter().map(|fault| (route(fault), String::new())).collect();
    routes.sort();
    routes.dedup();
    let index_of = |routes: &[(Vec<u32>, String)], positions: &[u32]| {
        routes.binary_search_by(|(route, _)| route[..].cmp(positions)).ok()
    };
    let mut addresses: HashMap<_, _> = faults.iter().map(|fault| (fault.address, None)).collect();
    walk(json, &mut |place, found| match found {
        Found::Value => {
            index_of(&routes, &place.positions).inspect(|&index| routes[index].1 = place.name());
        }
        Found::Key(text) | Found::Text(text) => {
            addresses.entry(text.as_ptr().addr()).and_modify(|name| *name = Some(place.name()));
        }
    });
    let name = |fault: &Fault| {
        let by_route = || Some(routes[index_of(&routes, &route(fault))?].1.clone());
        addresses[&fault.address].clone().or_else(by_route).unwrap_or_default()
    };
    faults.iter().map(name).collect()
}

/// Calls `each` with every key, at any depth.
pub(in crate::web::extract) fn keys(json: &str, each: &mut dyn FnMut(&str)) {
    walk(json, &mut |_, found| {
        if let Found::Key(key) = found {
            each(key);
        }
    });
}

fn walk(json: &str, on: &mut dyn FnMut(&JsonPath<'_>, Found<'_>)) {
    let mut walker = Walker { place: JsonPath::default(), on };
    // Ignore a parse error: the faults after it just get no path.
    let _ = (&mut walker).deserialize(&mut serde_json::Deserializer::from_str(json));
}

struct Walker<'de, 'a> {
    place: JsonPath<'de>,
    on: &'a mut dyn FnMut(&JsonPath<'_>, Found<'_>),
}

impl<'de> Walker<'de, '_> {
    fn inside<T>(
        &mut self,
        position: u32,
        key: Option<Cow<'de, str>>,
        go: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.place.positions.push(position);
        self.place.keys.push(key);
        let result = go(self);
        self.place.positions.pop();
        self.place.keys.pop();
        result
    }
}

impl<'de> DeserializeSeed<'de> for &mut Walker<'de, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        (self.on)(&self.place, Found::Value);
        deserializer.deserialize_any(self)
    }
}

macro_rules! skipped {
    ($($method:ident($($type:ty)?))*) => {$(
        fn $method<E: Error>(self $(, _: $type)?) -> Result<(), E> {
            Ok(())
        }
    )*};
}

impl<'de> Visitor<'de> for &mut Walker<'de, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    skipped!(visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64) visit_unit());

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        (self.on)(&self.place, Found::Text(text));
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let mut position = 0;
        while self.inside(position, None, |walker| items.next_element_seed(walker))?.is_some() {
            position += 1;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let mut position = 0;
        while let Some(key) = entries.next_key_seed(Key)? {
            (self.on)(&self.place, Found::Key(&key));
            self.inside(position, Some(key), |walker| entries.next_value_seed(walker))?;
            position += 1;
        }
        Ok(())
    }
}

/// Borrows a key from the input where possible, since its address may identify a fault. `Cow`'s own `Deserialize`
/// always copies.
struct Key;

impl<'de> DeserializeSeed<'de> for Key {
    type Value = Cow<'de, str>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl<'de> Visitor<'de> for Key {
    type Value = Cow<'de, str>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_borrowed_str<E: Error>(self, key: &'de str) -> Result<Self::Value, E> {
        Ok(Cow::Borrowed(key))
    }

    fn visit_str<E: Error>(self, key: &str) -> Result<Self::Value, E> {
        Ok(Cow::Owned(key.to_owned()))
    }
}
