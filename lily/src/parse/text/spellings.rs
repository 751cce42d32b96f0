//! Tries other spellings for a buffered key that no field has asked for.
//!
//! serde matches buffered keys exactly, and does not list the fields. But `LILY__SHOP__IDLE_TIME` must set `idleTime`
//! inside a flattened struct, just as it does in a plain struct.

use super::{Dialect, Id, Kinds, Tree};

type Respell = fn(&str) -> String;

/// The longest form key that is tried as two words in camel case. Each possible split costs one attempt.
const LONGEST_PAIR: usize = 20;

const OF_SETTINGS: [Respell; 4] = [
    |key| with_first(&pascal_case(key), str::to_lowercase),
    |key| key.replace('_', "-"),
    pascal_case,
    str::to_uppercase,
];

/// Candidate spelling `number` of the key, or `None` if there are no more candidates.
fn spelling(dialect: Dialect, number: usize, key: &str) -> Option<String> {
    match (dialect, number) {
        (Dialect::Settings, _) => OF_SETTINGS.get(number).map(|respell| respell(key)),
        (_, 0) => Some(with_first(key, str::to_lowercase)),
        (_, 1) => Some(key.to_lowercase()),
        _ if key.len() > LONGEST_PAIR || !key.bytes().all(|byte| byte.is_ascii_alphabetic()) => {
            None
        }
        _ => {
            let key = key.to_lowercase();
            let (first, second) = key.split_at_checked(number - 1)?;
            Some(first.to_owned() + &with_first(second, str::to_uppercase))
        }
    }
}

fn with_first(key: &str, change: Respell) -> String {
    let (first, rest) = key.split_at(key.ceil_char_boundary(1));
    change(first) + rest
}

fn pascal_case(key: &str) -> String {
    key.split('_').map(|word| with_first(word, str::to_uppercase)).collect()
}

#[derive(Default)]
pub(super) struct Spellings {
    tried: usize,
    /// The nodes that are currently renamed, each with its original key.
    respelled: Vec<(Id, String)>,
}

impl Spellings {
    /// Restores the renamed keys that no field asked for, and gives the unclaimed keys their next candidate spelling.
    /// Returns whether any key was renamed.
    pub(super) fn try_next(&mut self, tree: &mut Tree<'_>) -> bool {
        for (id, own) in self.respelled.drain(..) {
            match tree[id].is(Kinds::VALUES) {
                // The spelling matched. Start over, because the keys below this node may need earlier candidates.
                true => self.tried = 0,
                false => drop(tree.rename(id, own.into())),
            }
        }
        let unclaimed: Vec<_> = tree.ids().filter(|&id| tree.is_unclaimed(id)).collect();
        let mut has_more = true;
        while has_more && self.respelled.is_empty() {
            has_more = false;
            for &id in &unclaimed {
                let key = tree.key(id).and_then(|key| spelling(tree.dialect, self.tried, key));
                has_more |= key.is_some();
                if let Some(key) = key.filter(|key| tree.child(tree[id].parent, key).is_none()) {
                    self.respelled.push((id, tree.rename(id, key.into()).into_owned()));
                }
            }
            self.tried += usize::from(has_more);
        }
        !self.respelled.is_empty()
    }
}
