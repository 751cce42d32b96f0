//! Tries other spellings for a buffered key that no field has taken.
//!
//! serde matches those letter for letter, and does not say which fields there are. But `LILY__SHOP__IDLE_TIME`
//! must reach `idleTime` inside a flattened struct as it does outside.

use super::{Dialect, Id, Kinds, Tree};

type Respell = fn(&str) -> String;

const OF_FORMS: [Respell; 2] = [|key| with_first(key, str::to_lowercase), str::to_lowercase];
const OF_SETTINGS: [Respell; 4] = [
    |key| with_first(&pascal_case(key), str::to_lowercase),
    |key| key.replace('_', "-"),
    pascal_case,
    str::to_uppercase,
];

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
    /// The nodes that have another spelling now, each with its own.
    respelled: Vec<(Id, String)>,
}

impl Spellings {
    /// Takes back the spellings that no field wanted, and puts the next ones in. Tells whether there were any.
    pub(super) fn try_next(&mut self, tree: &mut Tree<'_>) -> bool {
        for (id, own) in self.respelled.drain(..) {
            match tree[id].is(Kinds::VALUES) {
                // What it holds may need the earlier spellings.
                true => self.tried = 0,
                false => drop(tree.rename(id, own.into())),
            }
        }
        let spellings =
            if tree.dialect == Dialect::Settings { &OF_SETTINGS[..] } else { &OF_FORMS };
        while let Some(respell) = spellings.get(self.tried).filter(|_| self.respelled.is_empty()) {
            self.tried += 1;
            for id in tree.ids() {
                let Some(key) = tree.key(id).filter(|_| tree.is_unclaimed(id)).map(respell) else {
                    continue;
                };
                if tree.child(tree[id].parent, &key).is_none() {
                    self.respelled.push((id, tree.rename(id, key.into()).into_owned()));
                }
            }
        }
        !self.respelled.is_empty()
    }
}
