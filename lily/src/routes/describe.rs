//! Generates the OpenAPI document from a `RouteTable`.

use super::RouteTable;
use super::table::{Maker, RouteEntry, Target};
use crate::error::{BuildError, Mistakes};
use crate::openapi::{Document, OpenApi};
use crate::pipeline::Step;

impl RouteTable {
    /// Returns the document's text. Nothing is constructed except the guards given as values, which describe
    /// themselves.
    pub(crate) fn describe(&self, api: &OpenApi) -> Result<String, BuildError> {
        let (mut document, mut mistakes) = (Document::new(), Mistakes::default());
        for RouteEntry { info, chain, target, .. } in &self.routes {
            let Target::Action { describe, .. } = target else { continue };
            let mut guards = Vec::new();
            for (policy, guard) in chain.policies.iter().filter_map(|it| Some((it, it.guard?))) {
                guards.push(match &policy.maker {
                    Maker::Value(value) => (guard, Some(policy.evaluate(value)?)),
                    Maker::Injected(..) => (guard, None),
                });
            }
            document.add((&info.method, info.path, &info.action), |operation| {
                for (guard, value) in guards {
                    (guard.describe)(operation);
                    if let Some(Step::Guard(value)) = value {
                        value.describe(operation);
                    }
                }
                describe(operation);
            });
        }
        let text = document.finish(api, &mut mistakes);
        mistakes.check().map(|()| text)
    }
}
