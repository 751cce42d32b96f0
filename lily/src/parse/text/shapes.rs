//! Decides how a node is presented to serde, given the kinds that its type is known to want.

use smallvec::SmallVec;

use super::failure::probe;
use super::scalar::{parse_duration, parse_float, parse_integer, parse_truth};
use super::tree::Origin;
use super::{Dialect, Id, Kinds, Tree};

/// How a node is presented to `deserialize_any`, where the type does not say what it wants.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shown {
    Probe(char),
    None,
    /// A byte string that is not UTF-8. A type that uses the value rejects it, which `find_ignored` relies on.
    Bytes,
    Bool(bool),
    Unsigned(u64),
    Signed(i64),
    Float(f64),
    Text,
    Duration,
    List,
    Table,
    /// The node fits none of the wanted kinds.
    Unfit,
}

impl Tree<'_> {
    /// Whether the node is left out, as if it had not been sent.
    #[inline]
    pub(super) fn is_hidden(&self, id: Id) -> bool {
        let node = &self[id];
        node.is(Kinds::NOT_EMPTY | Kinds::BUFFERED)
            && match node.origin {
                Origin::Absent if node.is(Kinds::VALUES) => self.fitted(id).is_none(),
                Origin::Absent => !self.is_probing,
                Origin::Flag if node.is(Kinds::BOOL) => false,
                _ => node.is(Kinds::NOT_EMPTY) && node.is_empty(),
            }
    }

    /// Whether the node is a buffered value that was sent, is not empty, and that the type has asked for.
    pub(super) fn is_claimed(&self, id: Id) -> bool {
        let node = &self[id];
        node.is(Kinds::BUFFERED)
            && node.is(Kinds::VALUES)
            && node.origin != Origin::Absent
            && !node.is_empty()
    }

    /// Whether the node is a buffered key of a struct that no field has asked for.
    pub(super) fn is_unclaimed(&self, id: Id) -> bool {
        let (node, table) = (&self[id], &self[self[id].parent]);
        let is_in_struct = table.is(Kinds::STRUCT) && !table.is(Kinds::MAP) && node.key.is_some();
        is_in_struct
            && node.is(Kinds::BUFFERED)
            && !node.is(Kinds::VALUES)
            && node.origin != Origin::Absent
    }

    /// For an empty node: whether it comes from an empty environment variable, as opposed to `""` in the file or an
    /// empty item of a list or a map.
    pub(super) fn is_unset_variable(&self, id: Id) -> bool {
        let node = &self[id];
        self.dialect == Dialect::Settings
            && node.written_as == Kinds::NONE
            && !self[node.parent].is(Kinds::LIST | Kinds::TUPLE | Kinds::MAP)
    }

    /// Whether the node is a table of settings that exists only because empty variables name keys in it.
    #[inline]
    pub(super) fn is_unset_table(&self, id: Id) -> bool {
        self.dialect == Dialect::Settings && self[id].text.is_none() && self.is_unset(id)
    }

    /// The text of a leaf, or of a list's only item.
    pub(super) fn single(&self, id: Id) -> Option<&str> {
        self[id].text().or_else(|| {
            let only =
                self.children(id).next().filter(|&first| self.last_child(id) == Some(first))?;
            self[only].text().filter(|_| self[only].key.is_none())
        })
    }

    /// The node as a `bool`. If a form repeats the key, any true value wins, because a ticked checkbox is often sent
    /// beside a hidden input of the same name.
    #[inline]
    pub(super) fn truth(&self, id: Id) -> Option<bool> {
        let node = &self[id];
        match (node.origin, node.text()) {
            (Origin::Flag, _) => Some(true),
            (Origin::Absent, _) => Some(false),
            (_, Some(text)) => parse_truth(text),
            (_, None) if self.dialect == Dialect::Settings => None,
            (_, None) => self.children(id).try_fold(false, |truth, item| {
                let text = self[item].text().filter(|_| self[item].key.is_none())?;
                Some(truth | (!text.is_empty() && parse_truth(text)?))
            }),
        }
    }

    /// A list's items: first the indexed items, in index order and without gaps, then the appended items. The error
    /// says what was expected.
    pub(super) fn items(&self, id: Id) -> Result<SmallVec<[Id; 8]>, String> {
        let mut items: SmallVec<[Id; 8]> = self.children(id).collect();
        for node in items.iter().map(|&item| &self[item]).filter(|node| node.key.is_some()) {
            match (node.index(), self.dialect) {
                (None, _) => return Err(Kinds::LIST.describe().to_owned()),
                (Some(index), Dialect::Form { largest_index }) if index > largest_index => {
                    return Err(format!("indexes up to {largest_index}"));
                }
                _ => {}
            }
        }
        items.sort_by_key(|&item| self[item].index().unwrap_or(usize::MAX));
        // A tuple keeps its hidden items, because omitting one would shift the others.
        if !self[id].is(Kinds::TUPLE) {
            items.retain(|item| !self.is_hidden(*item));
        }
        Ok(items)
    }

    pub(super) fn shown(&self, id: Id) -> Shown {
        let node = &self[id];
        let is_open_option = node.is_empty() && !node.is(Kinds::OPTION | Kinds::NO_OPTION);
        let is_true_flag = node.origin == Origin::Flag && node.is(Kinds::BOOL);
        let known = match node.is(Kinds::VALUES) {
            true if is_true_flag => Some(Shown::Bool(true)),
            true if is_open_option && self.is_probing && !node.is(Kinds::ANY) => None,
            true if node.is_empty() && node.is(Kinds::OPTION) => Some(Shown::None),
            true => self.fitted(id),
            false => None,
        };
        match (known, probe(id)) {
            (_, Some(probe)) if node.is(Kinds::PROBED) => Shown::Probe(probe),
            _ if node.is(Kinds::IGNORED) => Shown::Bytes,
            (Some(shown), _) => shown,
            (None, Some(probe)) if self.is_probing => Shown::Probe(probe),
            (None, _) if node.is(Kinds::VALUES) => Shown::Unfit,
            (None, _) => self.as_written(id),
        }
    }

    /// The node as one of the wanted kinds, or `None` if it fits none. An untagged enum can want several kinds.
    pub(super) fn fitted(&self, id: Id) -> Option<Shown> {
        let (node, text) = (&self[id], self.single(id));
        let fit = |kind| self.as_kind(id, kind).filter(|_| node.is(kind));
        let takes_any = node.is(Kinds::ANY) && node.origin != Origin::Absent;
        let as_text =
            fit(Kinds::TEXT | Kinds::TAG).or_else(|| takes_any.then(|| self.as_written(id)));
        let scalars = [Kinds::INTEGER, Kinds::F64, Kinds::F32, Kinds::BOOL, Kinds::DURATION];
        let scalar = scalars.into_iter().find_map(fit).filter(|scalar| {
            // If text is accepted too, use the scalar only if it prints back the same, so that `007` stays text.
            as_text.is_none()
                || match scalar {
                    Shown::Unsigned(number) => text == Some(&number.to_string()),
                    Shown::Signed(number) => text == Some(&number.to_string()),
                    Shown::Float(number) => text == Some(&number.to_string()),
                    Shown::Bool(truth) => text == Some(&truth.to_string()),
                    _ => true,
                }
        });
        let collection =
            || fit(Kinds::LIST | Kinds::TUPLE).or_else(|| fit(Kinds::MAP | Kinds::STRUCT));
        let is_leaf = node.text().is_some();
        let first = if is_leaf { fit(node.written_as) } else { collection() };
        first.or(scalar).or(as_text)
    }

    fn as_kind(&self, id: Id, kind: Kinds) -> Option<Shown> {
        let is_branch = self[id].text().is_none();
        let mut children = self.children(id).map(|child| &self[child]);
        if kind.has(Kinds::LIST) {
            let is_list = children.all(|child| child.key.is_none() || child.index().is_some());
            return (is_branch && is_list).then_some(Shown::List);
        } else if kind.has(Kinds::STRUCT) {
            return (is_branch && children.all(|child| child.key.is_some()))
                .then_some(Shown::Table);
        } else if kind == Kinds::BOOL {
            return self.truth(id).map(Shown::Bool);
        } else if kind == Kinds::DURATION && self.child(id, "secs").is_some() {
            return Some(Shown::Table);
        }
        let text = self.single(id)?;
        match kind {
            Kinds::INTEGER => parse_integer(text)
                .map(Shown::Unsigned)
                .or_else(|| parse_integer(text).map(Shown::Signed)),
            Kinds::F64 => parse_float(text).map(Shown::Float),
            Kinds::F32 => parse_float(text).map(|number: f32| Shown::Float(number.into())),
            Kinds::DURATION => parse_duration(text).map(|_| Shown::Duration),
            _ => kind.has(Kinds::TEXT).then_some(Shown::Text),
        }
    }

    /// The node as the kind that the input's syntax gives it. Untyped text stays text.
    fn as_written(&self, id: Id) -> Shown {
        let node = &self[id];
        if node.text().is_some() {
            let written_as = if node.is_empty() { Kinds::NONE } else { node.written_as };
            return self.as_kind(id, written_as).unwrap_or(Shown::Text);
        }
        let is_item = |(position, child): (usize, Id)| {
            self[child].key.is_none() || self[child].index() == Some(position)
        };
        let may_be_list = match node.written_as {
            Kinds::NONE => id != super::ROOT && self.last_child(id).is_some(),
            written_as => written_as == Kinds::LIST,
        };
        if may_be_list && self.children(id).enumerate().all(is_item) {
            Shown::List
        } else {
            Shown::Table
        }
    }
}
