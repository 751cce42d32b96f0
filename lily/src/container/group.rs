//! The group names that the program uses, kept to catch a `.group(..)` that matches none.

use std::collections::BTreeSet;

use crate::error::Mistakes;

/// The name of a group, registered by each macro that uses it.
pub struct Group(pub &'static str);

inventory::collect!(Group);

/// The group's name as a macro has registered it.
pub(super) fn registered_name(group: Option<&str>) -> Option<&'static str> {
    inventory::iter::<Group>().map(|known| known.0).find(|known| Some(*known) == group)
}

/// Reports a group that nothing in the program belongs to.
pub(crate) fn check_group(group: Option<&str>, mistakes: &mut Mistakes) {
    let known: BTreeSet<_> = inventory::iter::<Group>().map(|group| group.0).collect();
    if let Some(group) = group.filter(|group| !known.contains(group)) {
        let known = Vec::from_iter(known);
        mistakes.add(format!(
            "nothing is in the group \"{group}\"; this program's groups are {known:?}"
        ));
    }
}
