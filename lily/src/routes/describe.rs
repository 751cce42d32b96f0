//! Generates the OpenAPI document from a `RouteTable`.

use super::RouteTable;
use super::table::{RouteEntry, Target};
use crate::error::{BuildError, Mistakes};
use crate::openapi::{Document, OpenApi};

impl RouteTable {
    /// Returns the document's text. Nothing is constructed except the guards given as values, which describe
    /// themselves.
    pub(crate) fn describe(&self, api: &OpenApi) -> Result<String, BuildError> {
        let (mut document, mut mistakes) = (Document::new(self.error_schema), Mistakes::default());
        for RouteEntry { info, chain, target, .. } in
            self.routes.iter().filter(|route| !route.is_admin)
        {
            let Target::Action { describe, .. } = target else { continue };
            document.add((&info.method, info.path, &info.action), |operation| {
                for (guard, value) in
                    chain.policies.iter().filter_map(|it| Some((it.guard?, it.guard_value())))
                {
                    operation.is_for_value = value.is_some();
                    (guard.describe)(operation);
                    if let Some(value) = value {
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
